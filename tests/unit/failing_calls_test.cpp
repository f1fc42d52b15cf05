// The stand-in driver fails each call in turn, once or for good. The user gets the right answer or an error.

#include <algorithm>
#include <numeric>
#include <random>

#include <gpuguard/memory.hpp>
#include <gpuguard/tuning.hpp>
#include <gpuguard/detail/memory/pageable_copy.hpp>

#include "stand_in/machine.hpp"
#include "support/timings.hpp"

using namespace std::chrono_literals;
using namespace support;

namespace {

/// Made before any call fails. The stream lags, so that whatever does not wait sees old data.
struct failing_gpu {
  static constexpr std::size_t count = 70'000;

  explicit failing_gpu(std::mt19937::result_type seed) : random(seed) {
    std::iota(values.begin(), values.end(), static_cast<int>(seed) + 1);
    std::copy(values.begin(), values.end(), source.get());
    std::fill_n(target.get(), count, -1);
  }

  void lag() { keep_busy(work, std::chrono::microseconds(std::uniform_int_distribution(500, 1500)(random))); }

  template <class Range>
  [[nodiscard]] bool is_right(const Range& found) const {
    return std::equal(values.begin(), values.end(), found.begin());
  }

  /// True too if the stream has failed, which its user would be told.
  [[nodiscard]] bool target_is_right() const {
    return cudaStreamSynchronize(work) != cudaSuccess ||
           std::equal(values.begin(), values.end(), target.get());
  }

  std::mt19937 random;
  stream work;
  std::vector<int> values = std::vector<int>(count);
  device_array<int> source{count};
  device_array<int> target{count};
};

template <class Work>
bool succeeds(Work work) try {
  work();
  return true;
} catch (const gpuguard::error&) {
  return false;
}

void with_each_call_failing(const std::function<void(failing_gpu&)>& use) {
  for (const bool lasting : {false, true}) {
    long call = 0;
    // A loop that polls makes calls without end, so the later ones are thinned out.
    for (bool failed = true; failed; call += 1 + call / 150 * call / 8) {
      INFO("call ", call, ", lasting: ", lasting);
      stand_in::reset();
      gpuguard::trim_pinned_pool();
      failing_gpu gpu(static_cast<std::mt19937::result_type>(call));
      static_cast<void>(cudaGetLastError());
      stand_in::fail_after(call, lasting);
      const bool finished = succeeds([&] { use(gpu); });
      failed = stand_in::stop_failing();
      REQUIRE((failed || finished));
    }
    CHECK(call > 10);
  }
  stand_in::reset();
}

}  // namespace

TEST_SUITE_BEGIN("failing_calls");

TEST_CASE("a download into a buffer, polled and read again and again") {
  with_each_call_failing([](failing_gpu& gpu) {
    gpuguard::pinned_buffer<int> buffer(failing_gpu::count);
    std::fill(buffer.begin(), buffer.end(), -1);
    gpu.lag();
    buffer.copy_from_device_async(gpu.source.get(), gpu.work);
    for (int attempt = 0; attempt < 3; ++attempt) {
      static_cast<void>(buffer.ready());
      gpuguard::span<const int> contents;
      if (succeeds([&] { contents = buffer.readable(); })) CHECK(gpu.is_right(contents));
    }
  });
}

TEST_CASE("an upload from a buffer that is then written, or given to another") {
  with_each_call_failing([](failing_gpu& gpu) {
    {
      gpuguard::pinned_buffer<int> buffer(failing_gpu::count);
      std::copy(gpu.values.begin(), gpu.values.end(), buffer.begin());
      gpu.lag();
      buffer.copy_to_device_async(gpu.target.get(), gpu.work);
      static_cast<void>(buffer.ready());
      if (gpu.random() % 2 == 0) succeeds([&] { buffer[0] = -2; });
    }
    succeeds([] { gpuguard::pinned_buffer<int>{failing_gpu::count}[0] = -3; });
    CHECK(gpu.target_is_right());
  });
}

TEST_CASE("a download on one stream that another passes on") {
  with_each_call_failing([](failing_gpu& gpu) {
    const stream other;
    gpuguard::pinned_buffer<int> buffer(failing_gpu::count);
    keep_busy(other, 1ms);
    buffer.copy_from_device_async(gpu.source.get(), other);
    buffer.copy_to_device_async(gpu.target.get(), gpu.work);
    CHECK(gpu.target_is_right());
  });
}

TEST_CASE("copies of ordinary memory, staged or not") {
  for (const std::size_t stage_from : {std::size_t{0}, SIZE_MAX}) {
    with_each_call_failing([stage_from](failing_gpu& gpu) {
      const auto copy = [&](void* to, const void* from, bool to_device) {
        gpuguard::detail::host_copy one(to, from, failing_gpu::count * sizeof(int), to_device, gpu.work);
        require(one.run(stage_from), gpuguard::detail::call_site());
      };
      std::vector<int> ordinary = gpu.values;
      gpu.lag();
      copy(gpu.target.get(), ordinary.data(), true);
      std::fill(ordinary.begin(), ordinary.end(), -2);
      copy(ordinary.data(), gpu.target.get(), false);
      CHECK(gpu.is_right(ordinary));
    });
  }
}

TEST_CASE("a ring's batches") {
  with_each_call_failing([](failing_gpu& gpu) {
    constexpr std::size_t batches = 4;
    gpuguard::prefetch_ring<int> ring(1, [](gpuguard::span<int> batch, std::uint64_t index) {
      batch[0] = static_cast<int>(index);
      return index < batches ? 1U : 0U;
    });
    std::size_t seen = 0;
    while (const auto batch = ring.next(gpu.work)) {
      gpu.lag();
      GPUGUARD_CHECK(
          cudaMemcpyAsync(gpu.target.get() + seen++, batch.data(), sizeof(int), cudaMemcpyDefault, gpu.work));
    }
    GPUGUARD_CHECK(cudaStreamSynchronize(gpu.work));
    CHECK(std::vector(gpu.target.get(), gpu.target.get() + seen) == std::vector{0, 1, 2, 3});
  });
}

TEST_CASE("timers measure the kernel or count a miss") {
  with_each_call_failing([](failing_gpu& gpu) {
    gpuguard::reset_timings();
    {
      GPUGUARD_SYNC_TIMER("sync", gpu.work);
      GPUGUARD_ASYNC_TIMER("async", gpu.work);
      keep_busy(gpu.work, 1ms);
      GPUGUARD_CHECK(cudaGetLastError());
    }
    for (const gpuguard::scope_timing& scope : {scope_at({"sync"}), scope_at({"sync", "async"})}) {
      CHECK(scope.measured + scope.not_measured == 1);
      CHECK(scope.total.value_or(1ms) >= 999us);
    }
  });
}

TEST_CASE("the tuner calls no loser the fastest") {
  with_each_call_failing([](failing_gpu& gpu) {
    bool launches_failed = false;
    const auto lasting = [&](std::chrono::microseconds time) {
      return [&, time] {
        keep_busy(gpu.work, time);
        launches_failed = launches_failed || cudaGetLastError() != cudaSuccess;
        return true;
      };
    };
    const auto choice =
        gpuguard::tuner().choose({"work", "1"}, {{"slow", lasting(20ms)}, {"fast", lasting(1ms)}}, gpu.work);
    CHECK((choice.index == 1 || choice.origin == gpuguard::plan_origin::heuristic || launches_failed));
  });
}

TEST_CASE("a download that a reset cut short is not passed on, and a new one mends the buffer") {
  stand_in::reset();
  gpuguard::pinned_buffer<int> buffer(2);
  void* lost = nullptr;
  GPUGUARD_CHECK(cudaMalloc(&lost, buffer.size_bytes()));
  keep_busy(nullptr, 1h);
  buffer.copy_from_device_async(lost);
  GPUGUARD_CHECK(cudaDeviceReset());

  const device_array<int> on_gpu(std::vector{3, 4});
  CHECK_THROWS_AS(buffer.copy_to_device_async(on_gpu.get()), gpuguard::error);
  buffer.copy_from_device_async(on_gpu.get(), 0, 1, {});
  CHECK_THROWS_AS(static_cast<void>(buffer.readable()), gpuguard::error);
  buffer.copy_from_device_async(on_gpu.get());
  CHECK(buffer.readable()[1] == 4);
}

TEST_SUITE_END();
