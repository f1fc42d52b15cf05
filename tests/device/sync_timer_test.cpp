#include <gpuguard/memory.hpp>

#include "support/timings.hpp"

using namespace std::chrono_literals;
using namespace support;

TEST_SUITE_BEGIN("sync_timer");

TEST_CASE_FIXTURE(fresh_timings, "a small copy is not blamed for the 100 ms queued before it") {
  gpuguard::pinned_buffer<float> small(1024);
  const device_array<float> on_gpu(1024);
  small.copy_to_device_async(on_gpu.get(), work);
  work.finish();

  gpuguard::sync_result copy;
  const auto queued_at = std::chrono::steady_clock::now();
  keep_busy(work, 100ms);
  const auto delay = std::chrono::steady_clock::now() - queued_at;
  {
    GPUGUARD_SYNC_TIMER("copy", work, copy);
    small.copy_to_device_async(on_gpu.get(), work);
  }
  MESSAGE("copy: GPU ", milliseconds(copy.gpu), " ms, host ", milliseconds(copy.host), " ms, backlog ",
          milliseconds(copy.backlog), " ms");
  CHECK(copy.backlog.value() + delay > 2 * copy.host.value());
  CHECK(copy.backlog.value() + delay > 50ms);
  CHECK(copy.gpu.value() < 50ms);
  CHECK(scope_at({"copy"}).backlog == copy.backlog);
  CHECK(scope_at({"copy"}).total == copy.gpu);
}

TEST_CASE_FIXTURE(fresh_timings, "its work has finished when it ends, and the callback has the result") {
  int calls = 0;
  {
    gpuguard::sync_timer timer("kernel", work, [&calls](const gpuguard::sync_result& result) {
      ++calls;
      CHECK(milliseconds(result.gpu) >= 9.99);
      CHECK(milliseconds(result.host) >= 9.99);
    });
    keep_busy(work, 10ms);
    const auto first = timer.stop();
    CHECK(cudaStreamQuery(work) == cudaSuccess);
    CHECK(timer.stop().gpu == first.gpu);
  }
  CHECK(calls == 1);
}

TEST_CASE_FIXTURE(fresh_timings, "it waits for its own stream alone, unless asked for the whole device") {
  const stream other;
  {
    const gate stalled(other);
    { GPUGUARD_SYNC_TIMER("own stream", work); }
    CHECK(stalled.held());
  }
  gpuguard::sync_timer everything("device", work, gpuguard::scope_options().whole_device());
  keep_busy(other, 20ms);
  CHECK(milliseconds(everything.stop().gpu) >= 19.9);
  CHECK(cudaStreamQuery(other) == cudaSuccess);
}

TEST_CASE_FIXTURE(fresh_timings, "a callback that throws is reported once") {
  const std::string printed = capture_stderr([&] {
    for (int i = 0; i < 3; ++i) {
      GPUGUARD_SYNC_TIMER("throws", work,
                          [](const gpuguard::sync_result&) { throw std::runtime_error("log is full"); });
    }
  });
  CHECK(occurrences(printed, "log is full") == 1);
  CHECK(scope_at({"throws"}).measured == 3);
}

TEST_SUITE_END();
