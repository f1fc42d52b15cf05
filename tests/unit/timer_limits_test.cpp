#include <random>
#include <set>
#include <thread>

#include <gpuguard/timing.hpp>
#include <gpuguard/watch.hpp>
#include <gpuguard/detail/base/context.hpp>
#include <gpuguard/detail/timing/scope_tree.hpp>

#include "stand_in/machine.hpp"
#include "support/timings.hpp"

using namespace std::chrono_literals;
using namespace support;
using stand_in::state;
namespace detail = gpuguard::detail;

TEST_SUITE_BEGIN("timer_limits");

TEST_CASE("quantiles are within 1.6% of the exact ones") {
  std::mt19937_64 random(7);
  std::lognormal_distribution<double> spread(12, 4);
  detail::histogram halves[2];
  std::vector<std::int64_t> exact;
  for (std::size_t i = 0; i < 10'000; ++i) {
    halves[i % 2].add(
        std::chrono::nanoseconds(exact.emplace_back(static_cast<std::int64_t>(spread(random)))));
  }
  halves[0].merge(halves[1]);
  std::sort(exact.begin(), exact.end());
  for (const std::size_t percent : {1U, 25U, 50U, 99U, 100U}) {
    const auto found = static_cast<double>(halves[0].quantile(static_cast<double>(percent) / 100).count());
    CHECK(found == doctest::Approx(static_cast<double>(exact[percent * 100 - 1])).epsilon(0.016));
  }
}

TEST_CASE("sampling takes one pass from each run, at every place in the run") {
  detail::pass_sampler sampler;
  std::set<int> places;
  for (int run = 0; run < 200; ++run) {
    int picked = 0;
    for (int place = 0; place < 10; ++place) {
      if (!sampler.picks(10)) continue;
      ++picked;
      places.insert(place);
    }
    REQUIRE(picked == 1);
  }
  CHECK(places.size() == 10);
}

TEST_CASE_FIXTURE(fresh_timings, "phases share their boundary event, and events are reused") {
  const auto three_phases = [&] {
    gpuguard::async_timer phase("a", work);
    phase.next("b");
    phase.next("c");
  };
  const long recorded = state().events_recorded;
  three_phases();
  CHECK(state().events_recorded - recorded == 4);
  const long alive = state().events_alive;
  for (int i = 0; i < 5000; ++i) three_phases();
  CHECK(state().events_alive < alive + 100);
}

TEST_CASE_FIXTURE(fresh_timings, "phases share their boundary marker") {
  gpuguard::watch_options options;
  options.hang_after = 1h;
  const gpuguard::watch watching(options);
  const long written = state().words_written;
  {
    gpuguard::async_timer phase("a", work);
    phase.next("b");
    phase.next("c");
  }
  CHECK(state().words_written - written == 4);
}

TEST_CASE_FIXTURE(fresh_timings,
                  "behind a stalled GPU, scopes beyond the limit are counted and not waited for") {
  gate stalled(work);
  for (int i = 0; i < 5000; ++i) {
    GPUGUARD_ASYNC_TIMER("queued", work);
  }
  CHECK(stalled.held());
  stalled.open();
  CHECK(scope_at({"queued"}).measured == 4096);
  CHECK(gpuguard::timings().gaps.too_many_pending == 904);
}

TEST_CASE_FIXTURE(fresh_timings, "a slow read-out does not make the next scope start another") {
  const gate stalled(work);
  const auto queue = [this](int scopes) {
    for (int i = 0; i < scopes; ++i) {
      GPUGUARD_ASYNC_TIMER("queued", work);
    }
  };
  SUBCASE("under the limit of pending scopes") { queue(1); }
  SUBCASE("at the limit") { queue(4096); }
  const long read_before = state().events_read;
  // Longer than the pause between read-outs in either case.
  state().event_read_delay = 11ms;
  queue(300);
  state().event_read_delay = 0ms;
  CHECK(state().events_read - read_before < 200);
}

TEST_CASE("devices are kept apart, by the stream's device and not the current one") {
  stand_in::reset(2);
  gpuguard::reset_timings();
  GPUGUARD_CHECK(cudaSetDevice(1));
  const stream on_second;
  std::thread([&] { GPUGUARD_ASYNC_TIMER("step", on_second); }).join();
  CHECK_FALSE(stand_in::has_context(0));

  GPUGUARD_CHECK(cudaSetDevice(0));
  { GPUGUARD_ASYNC_TIMER("step", on_second); }
  { GPUGUARD_ASYNC_TIMER("step"); }
  const gpuguard::timing_report report = gpuguard::timings();
  CHECK(report.find({"step"}, 1)->measured == 2);
  CHECK(report.find({"step"}, 0)->measured == 1);

  for (int pass = 0; pass < 1000; ++pass) {
    GPUGUARD_CHECK(cudaSetDevice(pass % 4 == 0 ? 1 : 0));
    GPUGUARD_ASYNC_TIMER("sampled", nullptr, gpuguard::scope_options().sample_every(100));
  }
  CHECK(gpuguard::timings().find({"sampled"}, 1)->calls == 250);
  CHECK(gpuguard::timings().find({"sampled"}, 0)->measured < 15);
}

TEST_CASE("a CUDA failure is reported once, and counted each time") {
  stand_in::reset();
  gpuguard::reset_timings();
  state().event_error = 2;
  const std::string printed = capture_stderr([] {
    for (int i = 0; i < 3; ++i) {
      GPUGUARD_ASYNC_TIMER("doomed");
    }
  });
  state().event_error = 0;
  CHECK(occurrences(printed, "cuEventCreate failed") == 1);
  CHECK(scope_at({"doomed"}).not_measured == 3);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("profiler capture covers the chosen steps, even from a resumed run") {
  for (const int first_step : {0, 4}) {
    stand_in::reset();
    for (int step = first_step; step < 8; ++step) {
      GPUGUARD_PROFILE_STEPS(step, 3, 5);
      if (step >= 3 && step <= 6) state().profiler_calls.push_back(std::to_string(step));
    }
    CHECK(detail::join(state().profiler_calls, " ") ==
          (first_step == 0 ? "start 3 4 5 stop 6" : "start 4 5 stop 6"));
  }
}

TEST_CASE_FIXTURE(fresh_timings, "a green context's stream is timed under a CUDA 12 driver") {
  state().green_streams = true;
  { GPUGUARD_ASYNC_TIMER("green", work); }
  state().green_streams = false;
  CHECK(scope_at({"green"}).measured == 1);
}

TEST_CASE_FIXTURE(fresh_timings, "a reset makes room for new names, and open scopes keep their place") {
  gpuguard::set_tracing(true);
  GPUGUARD_HOST_TIMER("open throughout");
  for (int round = 0; round < 3; ++round) {
    gpuguard::reset_timings();
    for (int i = 0; i < 3000; ++i) GPUGUARD_HOST_TIMER(detail::cat(round, " ", i));
    CHECK(gpuguard::timings().gaps.too_many_scopes == 0);
    CHECK(scope_at({"open throughout"}).children.size() == 3000);
    gpuguard::save_timings("/dev/null", gpuguard::timing_format::trace);
  }
}

TEST_CASE("a runtime that is too new for the driver is told in words") {
  CHECK(detail::call_status{cudaErrorInsufficientDriver, "starting"}.text() == mentions("driver is too old"));
}

TEST_SUITE_END();
