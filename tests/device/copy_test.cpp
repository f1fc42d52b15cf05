#include <numeric>
#include <thread>

#include <gpuguard/memory.hpp>
#include <gpuguard/detail/memory/pageable_copy.hpp>

#include "support/gpu.hpp"
#include "support/host.hpp"

using namespace std::chrono_literals;
using namespace support;

namespace {

struct staging : no_copy {
  /// More than the staging ring holds, and no multiple of a chunk.
  static constexpr std::size_t count = 20'000'003;
  static constexpr std::size_t bytes = count * sizeof(int);

  /// Made once: in a test build, counting takes far longer than copying.
  static const std::vector<int>& ascending() {
    static const std::vector<int> numbers = [] {
      std::vector<int> made(count);
      std::iota(made.begin(), made.end(), 0);
      return made;
    }();
    return numbers;
  }

  staging() { gpuguard::set_copy_threads(4); }
  ~staging() {
    gpuguard::set_copy_threads(0);
    gpuguard::set_pinned_limit(std::nullopt);
  }

  [[nodiscard]] bool survives_round_trip() {
    std::vector<int> back(count);
    gpuguard::copy_to_device(on_gpu.get(), values.data(), bytes, work);
    gpuguard::copy_to_host(back.data(), on_gpu.get(), bytes, work);
    return back == values;
  }

  stream work;
  std::vector<int> values = ascending();
  device_array<int> on_gpu{count};
};

}  // namespace

TEST_SUITE_BEGIN("copy");

TEST_CASE_FIXTURE(staging, "a large copy is staged, and arrives whole") {
  const auto before = gpuguard::pinned_pool_statistics().allocations;
  CHECK(survives_round_trip());
  CHECK((gpuguard::pinned_pool_statistics().allocations > before) == (gpuguard::copy_threads() > 1));

  // On few or busy cores the public function leaves downloads to the driver.
  std::vector<int> back(count);
  const auto so_far = gpuguard::pinned_pool_statistics().allocations;
  CHECK_FALSE(gpuguard::detail::host_copy(back.data(), on_gpu.get(), bytes, false, work).run(0).failed());
  CHECK(gpuguard::pinned_pool_statistics().allocations == so_far + 1);
  CHECK((back == values));
  CHECK(gpuguard::pinned_pool_statistics().in_use_bytes == 0);
}

TEST_CASE_FIXTURE(staging, "it keeps stream order, and the source is free on return") {
  const device_array<int> zeros{std::vector<int>(count)};
  const std::vector<int> sent = values;
  keep_busy(work, 50ms);
  GPUGUARD_CHECK(cudaMemcpyAsync(on_gpu.get(), zeros.get(), bytes, cudaMemcpyDeviceToDevice, work));
  gpuguard::copy_to_device(on_gpu.get(), values.data(), bytes, work);
  std::fill(values.begin(), values.end(), -1);
  work.finish();
  CHECK((on_gpu.read() == sent));

  keep_busy(work, 50ms);
  GPUGUARD_CHECK(cudaMemcpyAsync(on_gpu.get(), zeros.get(), bytes, cudaMemcpyDeviceToDevice, work));
  gpuguard::copy_to_host(values.data(), on_gpu.get(), bytes, work);
  CHECK((values == std::vector<int>(count)));
}

TEST_CASE_FIXTURE(staging, "with no pinned memory to be had, it still copies") {
  gpuguard::set_pinned_limit(0);
  CHECK(survives_round_trip());
}

TEST_CASE_FIXTURE(staging, "memory that is only partly pinned is copied") {
  const gpuguard::pinned_registration start(values.data(), bytes / 4);
  CHECK(survives_round_trip());
}

TEST_CASE_FIXTURE(staging, "pinned memory is copied directly, without waiting") {
  const raw_pinned<int> source(count);
  const auto before = gpuguard::pinned_pool_statistics().allocations;
  const gate stalled(work);
  gpuguard::copy_to_device(on_gpu.get(), source.get(), bytes, work);
  CHECK(stalled.held());
  CHECK(gpuguard::pinned_pool_statistics().allocations == before);
}

TEST_CASE_FIXTURE(staging, "bad arguments are errors, and the next copy works") {
  gpuguard::copy_to_device(nullptr, nullptr, 0, work);
  CHECK(thrown_by<gpuguard::error>([&] { gpuguard::copy_to_host(nullptr, on_gpu.get(), 4, work); }).what() ==
        mentions("to a null pointer"));
  const device_array<int> too_small(count / 2);
  CHECK(thrown_by<gpuguard::error>([&] {
          gpuguard::copy_to_device(too_small.get(), values.data(), bytes, work);
        }).call() == mentions("cuMemcpyAsync"));
  CHECK(cudaGetLastError() == cudaSuccess);
  CHECK(survives_round_trip());
}

TEST_CASE_FIXTURE(staging, "an upload across two registrations keeps stream order") {
  constexpr std::size_t half = std::size_t{1} << 20U;
  auto* const pages = reinterpret_cast<int*>(  // NOLINT(performance-no-int-to-ptr): to a page's start
      gpuguard::detail::round_up(reinterpret_cast<std::uintptr_t>(values.data()), half));
  const gpuguard::pinned_registration first(pages, half * sizeof(int));
  const gpuguard::pinned_registration second(pages + half, half * sizeof(int));
  const device_array<int> sevens(std::vector<int>(half, -7));
  keep_busy(work, 100ms);
  gpuguard::copy_to_host(pages, sevens.get(), half * sizeof(int), work);
  gpuguard::copy_to_device(on_gpu.get(), pages, 2 * half * sizeof(int), work);
  work.finish();
  CHECK(on_gpu.read().front() == -7);
}

TEST_CASE_FIXTURE(staging, "a thread that waits for a buffer does not hold up another's copy from it") {
  gpuguard::pinned_buffer<int> buffer(100);
  const stream other;
  gate stalled(work);
  buffer.copy_to_device_async(on_gpu.get(), work);
  std::thread waiting([&] { buffer.wait(); });
  std::this_thread::sleep_for(50ms);
  buffer.copy_to_device_async(on_gpu.get() + 100, other);
  CHECK(stalled.held());
  stalled.open();
  waiting.join();
}

TEST_SUITE_END();
