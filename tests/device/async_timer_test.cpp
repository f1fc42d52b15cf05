#include <optional>
#include <stdexcept>
#include <string>

#include <gpuguard/detail/base/peaks_probe.hpp>

#include "support/timings.hpp"

using namespace std::chrono_literals;
using namespace support;
using doctest::Approx;
using gpuguard::scope_options;

TEST_SUITE_BEGIN("async_timer");

TEST_CASE_FIXTURE(fresh_timings, "it measures the GPU's time without waiting for it") {
  gate stalled(work);
  {
    GPUGUARD_ASYNC_TIMER("kernel", work);
    keep_busy(work, 20ms);
  }
  const gpuguard::timing_report early = gpuguard::timings(gpuguard::pending_work::leave);
  CHECK(stalled.held());
  CHECK(early.gaps.pending == 1);
  CHECK_FALSE(early.find({"kernel"})->total.has_value());

  stalled.open();
  const auto kernel = scope_at({"kernel"});
  CHECK(kernel.measured == 1);
  CHECK(kernel.device == 0);
  CHECK(milliseconds(kernel.total) == Approx(20).epsilon(0.02));
}

TEST_CASE_FIXTURE(fresh_timings, "FLOPs and bytes are shown as shares of the GPU's peaks") {
  const auto peaks = gpuguard::detail::read_peaks(0);
  const double flops = peaks.flops_per_second(gpuguard::arithmetic::float32);
  REQUIRE(flops > 1e12);
  gate stalled(work);
  for (int call = 0; call < 3; ++call) {
    GPUGUARD_ASYNC_TIMER("product", work,
                         scope_options()
                             .flops(flops / 200, gpuguard::arithmetic::float32)
                             .bytes(static_cast<std::uint64_t>(peaks.bytes_per_second / 400)));
    keep_busy(work, 10ms);
  }
  stalled.open();
  const auto product = scope_at({"product"});
  CHECK(product.flops_per_second.value() == Approx(flops / 2).epsilon(0.02));
  CHECK(product.flops_share_of_peak.value() == Approx(0.5).epsilon(0.02));
  CHECK(product.bytes_share_of_peak.value() == Approx(0.25).epsilon(0.02));
}

TEST_CASE_FIXTURE(fresh_timings, "nested scopes give self time, a warm-up, statistics and rates") {
  gate stalled(work);
  for (const auto inner : {30ms, 4ms, 8ms, 6ms}) {
    GPUGUARD_ASYNC_TIMER("step", work);
    keep_busy(work, 5ms);
    GPUGUARD_ASYNC_TIMER("inner", work, scope_options().bytes(6'000'000).items(60));
    keep_busy(work, inner);
  }
  stalled.open();

  const auto inner = scope_at({"step", "inner"});
  CHECK(inner.calls == 4);
  CHECK(milliseconds(inner.first) == Approx(30).epsilon(0.02));
  CHECK(milliseconds(inner.total) == Approx(48).epsilon(0.02));
  CHECK(milliseconds(inner.mean) == Approx(6).epsilon(0.02));
  CHECK(milliseconds(inner.min) == Approx(4).epsilon(0.02));
  CHECK(milliseconds(inner.p50) == Approx(6).epsilon(0.03));
  CHECK(milliseconds(inner.max) == Approx(8).epsilon(0.02));
  CHECK(inner.bytes_per_second.value() == Approx(1e9).epsilon(0.02));
  CHECK(inner.items_per_second.value() == Approx(1e4).epsilon(0.02));
  CHECK(milliseconds(scope_at({"step"}).self) == Approx(20).epsilon(0.02));
}

TEST_CASE_FIXTURE(fresh_timings, "a child on another stream is not taken off its parent's self time") {
  const stream other;
  {
    GPUGUARD_ASYNC_TIMER("compute", work);
    keep_busy(work, 10ms);
    GPUGUARD_ASYNC_TIMER("upload", other);
    keep_busy(other, 8ms);
  }
  const auto compute = scope_at({"compute"});
  CHECK(compute.children.size() == 1);
  CHECK(compute.self == compute.total);
}

TEST_CASE_FIXTURE(fresh_timings, "phases follow each other without a gap") {
  gate stalled(work);
  {
    gpuguard::async_timer phase("forward", work);
    keep_busy(work, 5ms);
    phase.next("backward");
    keep_busy(work, 10ms);
    phase.stop();
    keep_busy(work, 5ms);
  }
  stalled.open();
  CHECK(milliseconds(scope_at({"forward"}).total) == Approx(5).epsilon(0.02));
  CHECK(milliseconds(scope_at({"backward"}).total) == Approx(10).epsilon(0.02));
}

TEST_CASE_FIXTURE(fresh_timings, "sampling measures the warm-up and one pass in N, and estimates the total") {
  gpuguard::set_sample_every(10);
  gate stalled(work);
  for (int pass = 0; pass < 100; ++pass) {
    GPUGUARD_ASYNC_TIMER("sampled", work);
    GPUGUARD_ASYNC_TIMER("always", work, scope_options().sample_every(1));
    keep_busy(work, pass == 0 ? 51ms : 1ms);
  }
  stalled.open();
  const auto sampled = scope_at({"sampled"});
  CHECK(sampled.calls == 100);
  CHECK(sampled.measured == 11);
  CHECK(milliseconds(sampled.total) == Approx(150).epsilon(0.05));
  CHECK(scope_at({"sampled", "always"}).measured == 100);
}

TEST_CASE_FIXTURE(fresh_timings, "switched off, nothing is counted and nothing waits") {
  const gate stalled(work);
  gpuguard::set_timing_enabled(false);
  {
    GPUGUARD_ASYNC_TIMER("async", work);
    GPUGUARD_HOST_TIMER("host");
    CHECK_FALSE(gpuguard::sync_timer("sync", work).stop().gpu.has_value());
  }
  CHECK(stalled.held());
  CHECK(gpuguard::timings().scopes.empty());
}

TEST_CASE_FIXTURE(fresh_timings, "the stream may be destroyed before the read-out") {
  {
    const stream brief;
    GPUGUARD_ASYNC_TIMER("outlives its stream", brief);
    keep_busy(brief, 20ms);
  }
  CHECK(milliseconds(scope_at({"outlives its stream"}).total) >= 19.9);
}

TEST_CASE_FIXTURE(fresh_timings, "an exception closes every scope that it passes") {
  const auto fail_inside = [&] {
    GPUGUARD_ASYNC_TIMER("outer", work);
    GPUGUARD_SYNC_TIMER("middle", work);
    GPUGUARD_HOST_TIMER("inner");
    throw std::runtime_error("bad batch");
  };
  CHECK_THROWS_WITH(fail_inside(), "bad batch");
  { GPUGUARD_ASYNC_TIMER("after", work); }
  CHECK(scope_at({"outer", "middle", "inner"}).measured == 1);
  CHECK(scope_at({"after"}).measured == 1);
}

TEST_CASE_FIXTURE(fresh_timings, "scopes that end out of order leave the tree sound") {
  std::optional<gpuguard::async_timer> outer(std::in_place, "outer", work);
  std::optional<gpuguard::async_timer> inner(std::in_place, "inner", work);
  outer.reset();
  inner.reset();
  { GPUGUARD_ASYNC_TIMER(std::string("run-time ") + "name", work); }
  CHECK(scope_at({"outer", "inner"}).measured == 1);
  CHECK(scope_at({"run-time name"}).measured == 1);
}

TEST_CASE_FIXTURE(fresh_timings, "reset forgets pending scopes too") {
  {
    GPUGUARD_ASYNC_TIMER("forgotten", work);
    keep_busy(work, 5ms);
  }
  gpuguard::reset_timings();
  CHECK(gpuguard::timings().scopes.empty());
}

TEST_CASE_FIXTURE(fresh_timings,
                  "a timer on another stream than its work is marked, and one on the same is not") {
  const stream unused;
  keep_busy(work, 1us);
  for (int pass = 0; pass < 12; ++pass) {
    work.finish();
    GPUGUARD_ASYNC_TIMER("right", work);
    {
      GPUGUARD_ASYNC_TIMER("wrong", unused);
      keep_busy(work, 20ms);
    }
  }
  CHECK_FALSE(scope_at({"right"}).is_stream_idle);
  CHECK(scope_at({"right", "wrong"}).is_stream_idle);
  CHECK(to_text(gpuguard::timings()) ==
        mentions("idle stream: the timer's stream had next to nothing to do"));
}

TEST_CASE_FIXTURE(fresh_timings, "a scope that waits for its own work is not marked as idle") {
  for (int pass = 0; pass < 4; ++pass) {
    GPUGUARD_ASYNC_TIMER("step", work);
    keep_busy(work, 2ms);
    work.finish();
  }
  CHECK_FALSE(scope_at({"step"}).is_stream_idle);
}

TEST_CASE_FIXTURE(fresh_timings, "default streams are timed") {
  for (cudaStream_t special : {cudaStream_t{}, cudaStreamLegacy, cudaStreamPerThread}) {
    GPUGUARD_ASYNC_TIMER("default", special);
    keep_busy(special, 2ms);
  }
  const auto timed = scope_at({"default"});
  CHECK(timed.measured == 3);
  CHECK(milliseconds(timed.min) >= 1.99);
}

TEST_CASE_FIXTURE(fresh_timings, "the application's pending error is left as it is") {
  REQUIRE(cudaSetDevice(999) == cudaErrorInvalidDevice);
  {
    GPUGUARD_ASYNC_TIMER("async", work);
    GPUGUARD_SYNC_TIMER("sync", work);
  }
  CHECK(scope_at({"async", "sync"}).measured == 1);
  CHECK(cudaGetLastError() == cudaErrorInvalidDevice);
}

TEST_SUITE_END();
