// It needs a real GPU: the stand-in's own calls can outlast such a kernel, above all under a sanitizer.

#include <chrono>

#include "support/timings.hpp"

using namespace std::chrono_literals;
using namespace support;

TEST_SUITE_BEGIN("async_timer");

TEST_CASE_FIXTURE(fresh_timings, "a short kernel on the timer's own stream is not marked as idle") {
  keep_busy(work, 1us);
  for (int pass = 0; pass < 12; ++pass) {
    work.finish();
    GPUGUARD_ASYNC_TIMER("short", work);
    keep_busy(work, 20us);
  }
  CHECK_FALSE(scope_at({"short"}).is_stream_idle);
}

TEST_SUITE_END();
