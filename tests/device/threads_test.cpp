#include <atomic>
#include <random>
#include <thread>

#include <gpuguard/memory.hpp>
#include <gpuguard/detail/memory/pageable_copy.hpp>

#include "support/timings.hpp"

using namespace support;

namespace {

void on_threads(unsigned count, const std::function<void(unsigned)>& work) {
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (unsigned i = 0; i < count; ++i) threads.emplace_back(work, i);
  for (std::thread& thread : threads) thread.join();
}

std::vector<unsigned char> random_bytes(std::size_t count) {
  std::vector<std::uint64_t> words(count / 8 + 1);
  std::generate(words.begin(), words.end(), std::mt19937_64(count));
  const auto* bytes = reinterpret_cast<const unsigned char*>(words.data());
  return {bytes, bytes + count};
}

/// Stages whatever the size: on few cores, the public functions would leave these sizes to the driver.
void stage(void* to, const void* from, std::size_t bytes, bool to_device, cudaStream_t through) {
  CHECK_FALSE(gpuguard::detail::host_copy(to, from, bytes, to_device, through).run(0).failed());
}

}  // namespace

TEST_SUITE_BEGIN("threads");

TEST_CASE_FIXTURE(fresh_timings, "16 threads merge into one tree while another reads it") {
  gpuguard::set_tracing(true);
  std::atomic<bool> done{false};
  std::thread reader([&done] {
    while (!done) CHECK(gpuguard::timings(gpuguard::pending_work::leave).scopes.size() <= 1);
  });
  on_threads(16, [](unsigned) {
    const stream own;
    gpuguard::name_thread("worker");
    for (int pass = 0; pass < 200; ++pass) {
      GPUGUARD_HOST_TIMER("loop");
      gpuguard::async_timer phase("first", own);
      phase.next("second", gpuguard::scope_options().sample_every(4));
      GPUGUARD_SYNC_TIMER("check", own);
    }
  });
  done = true;
  reader.join();
  CHECK(scope_at({"loop"}).measured == 3200);
  CHECK(scope_at({"loop", "first"}).measured == 3200);
  CHECK(scope_at({"loop", "second"}).calls == 3200);
  CHECK(scope_at({"loop", "second", "check"}).measured == 3200);
}

TEST_CASE_FIXTURE(fresh_timings, "reset is safe while other threads are timing") {
  on_threads(4, [&](unsigned thread) {
    for (int pass = 0; pass < 300; ++pass) {
      if (thread == 0) gpuguard::reset_timings();
      GPUGUARD_ASYNC_TIMER("scope", work, gpuguard::scope_options().sample_every(2));
    }
  });
  CHECK(scope_at({"scope"}).calls <= 1200);
  CHECK(scope_at({"scope"}).not_measured == 0);
}

TEST_CASE("random sizes, offsets, streams and threads copy byte for byte") {
  constexpr std::size_t largest = std::size_t{12} << 20U;
  constexpr unsigned threads = 4;
  constexpr unsigned rounds = 24;
  // Each copy takes its bytes from another place in here, so stale or foreign ones never match. The places
  // lie further apart than the host's and the device's offsets can make up together.
  constexpr std::size_t stride = 2 * 4096 + 3;
  const std::vector<unsigned char> noise = random_bytes(largest + stride * threads * rounds);
  gpuguard::set_copy_threads(threads);
  on_threads(threads, [&noise](unsigned seed) {
    std::mt19937_64 random(seed);
    const stream own;
    const device_array<unsigned char> on_gpu(largest + 4096);
    for (unsigned round = 0; round < rounds; ++round) {
      const std::size_t bytes = random() % (largest >> (round % 2 == 0 ? 0 : random() % 20));
      const std::size_t offset = random() % 4096;
      unsigned char* device = on_gpu.get() + random() % 4096;
      cudaStream_t through = random() % 2 == 0 ? own : cudaStreamPerThread;
      const unsigned char* first = noise.data() + stride * (seed * rounds + round);
      const std::vector<unsigned char> sent(first, first + offset + bytes);

      const bool staged = bytes > 0 && random() % 4 != 0;
      if (random() % 3 == 0) {
        gpuguard::pinned_buffer<unsigned char> dropped_at_once(sent.size());
        std::copy(sent.begin(), sent.end(), dropped_at_once.begin());
        dropped_at_once.copy_to_device_async(device, offset, bytes, through);
      } else if (staged) {
        stage(device, sent.data() + offset, bytes, true, through);
      } else {
        gpuguard::copy_to_device(device, sent.data() + offset, bytes, through);
      }
      std::vector<unsigned char> received(offset + bytes + 1, 0xEE);
      staged ? stage(received.data() + offset, device, bytes, false, through)
             : gpuguard::copy_to_host(received.data() + offset, device, bytes, through);
      INFO("seed ", seed, ", round ", round);
      CHECK(std::equal(sent.data() + offset, sent.data() + sent.size(), received.data() + offset));
      CHECK(received.back() == 0xEE);
      if (round % 8 == 7) gpuguard::trim_pinned_pool();
    }
  });
  gpuguard::set_copy_threads(0);
}

TEST_SUITE_END();
