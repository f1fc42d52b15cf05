#include "report/comparison.hpp"

#include <random>

#include "explain/simulated_loop.hpp"
#include "io/recording_reader.hpp"
#include "report/comparison_formats.hpp"
#include "report/page.hpp"
#include "report/step_timeline.hpp"
#include "support/host.hpp"

using namespace support;

namespace {

struct two_runs {
  two_runs(gpuguard::recording first, gpuguard::recording second)
      : earlier(std::move(first)), later(std::move(second)) {}

  [[nodiscard]] reporting::comparison with_limit(std::optional<double> share) const {
    return compare(before, after, share);
  }

  const gpuguard::recording earlier;
  const gpuguard::recording later;
  const reporting::analysed_run before = reporting::analyse(earlier, gpuguard::explain(earlier));
  const reporting::analysed_run after = reporting::analyse(later, gpuguard::explain(later));
};

gpuguard::recording loop_with(const loop_step& more, int steps = 24) {
  simulated_loop loop;
  for (int i = 0; i < steps; ++i) {
    loop.range("step", [&] {
      loop.model();
      more(loop, i);
      loop.update();
    });
  }
  return loop.run;
}

gpuguard::recording plain_loop() {
  return loop_with([](simulated_loop&, int) {});
}

/// A step varies by `jitter`, and is half like the one before it.
std::vector<gpuguard::time_span> jittery_steps(std::mt19937& random, std::size_t count, double jitter,
                                               double scale) {
  std::normal_distribution<double> chance(0, jitter);
  std::vector<gpuguard::time_span> steps(count);
  double drift = 0;
  for (gpuguard::time_span& step : steps) {
    drift = drift / 2 + chance(random);
    step.end = nanoseconds(static_cast<std::int64_t>(1e7 * scale * std::exp(drift)));
  }
  return steps;
}

gpuguard::recording stretched(gpuguard::recording run) {
  const auto stretch = [](auto& records) {
    for (auto& each : records) each.time = {each.time.start * 11 / 10, each.time.end * 11 / 10};
  };
  stretch(run.work);
  stretch(run.calls);
  stretch(run.ranges);
  return run;
}

}  // namespace

TEST_SUITE_BEGIN("comparison");

TEST_CASE("a run in which the optimizer never ran passes no gate") {
  gpuguard::recording run = simulated_loop().repeat(30, [](simulated_loop& loop, int) { loop.model(); }).run;
  CHECK(two_runs(run, run).with_limit(0.05).verdict.status == gpuguard::status::pass);
  run.program.has_optimizer = true;
  CHECK(two_runs(run, run).with_limit(0.05).verdict.status == gpuguard::status::unknown);
}

TEST_CASE("a slower kernel is named, and the changes add up to the step's") {
  const auto with_attention = [](nanoseconds time) {
    return loop_with([time](simulated_loop& loop, int) { loop.launch("attention", time); });
  };
  const two_runs runs(with_attention(1ms), with_attention(2ms));
  const reporting::comparison result = runs.with_limit(0.05);
  CHECK(result.verdict.status == gpuguard::status::fail);
  CHECK(result.median.ratio == doctest::Approx(1.1).epsilon(0.005));
  CHECK(result.changes.at(0).subject == "attention");
  CHECK(result.changes[0].delta() == 1ms);
  nanoseconds sum{0};
  for (const reporting::moved_time& each : result.changes) sum += each.delta();
  CHECK(sum == runs.after.why.budget.total() - runs.before.why.budget.total());
  CHECK(runs.with_limit(0.15).verdict.status == gpuguard::status::pass);
  CHECK(runs.with_limit(std::nullopt).verdict.status == gpuguard::status::warn);
  CHECK(compare(runs.after, runs.before, 0.0).verdict.summary == mentions("less time"));
}

TEST_CASE("a stall in every fourth step fails though the median stays, and is in the step that is drawn") {
  const two_runs runs(plain_loop(), loop_with(
                                        [](simulated_loop& loop, int step) {
                                          if (step % 4 != 0) return;
                                          loop.wait();
                                          loop.think(40ms);
                                        },
                                        64));
  const reporting::comparison result = runs.with_limit(0.05);
  CHECK(result.median.ratio < 1.01);
  CHECK(result.verdict.status == gpuguard::status::fail);
  CHECK(result.verdict.summary == mentions("the mean step"));
  CHECK(result.changes.at(0).subject == "idle: host_work");
  CHECK(to_text(result) == mentions("WARN    host_work"));

  const reporting::timeline_lane blamed =
      lanes_of(runs.after, runs.after.steps[typical_step(runs.after)]).at(0);
  REQUIRE(blamed.bars.size() == 1);
  CHECK(blamed.bars[0].name == "host_work");
  CHECK(milliseconds_of(blamed.bars[0].time.length()) == doctest::Approx(40).epsilon(0.01));
}

TEST_CASE("a rare stall never passes for the noise that it makes itself") {
  const auto stalling = [](nanoseconds stall) {
    return loop_with(
        [stall](simulated_loop& loop, int step) {
          if (step % 20 != 10) return;
          loop.wait();
          loop.think(stall);
        },
        60);
  };
  CHECK(two_runs(plain_loop(), stalling(300ms)).with_limit(0.05).verdict.status == gpuguard::status::fail);
  CHECK(two_runs(stalling(100ms), stalling(300ms)).with_limit(0.05).verdict.status ==
        gpuguard::status::unknown);
  CHECK(two_runs(stalling(300ms), stalling(300ms)).with_limit(0.05).verdict.status == gpuguard::status::pass);
}

TEST_CASE("a single span has no noise to go by, so it cannot fail") {
  simulated_loop once;
  once.launch("only", 1ms);
  CHECK(two_runs(once.run, stretched(once.run)).with_limit(0.05).verdict.status == gpuguard::status::unknown);
}

TEST_CASE("over many draws, the same loop seldom trips a limit of 5%, and a planted 10% nearly always does") {
  std::mt19937 random(17);
  constexpr int draws = 200;
  const std::vector<std::pair<std::size_t, double>> loops{{6, 0.01}, {40, 0.03}, {1000, 0.15}};
  for (const auto& loop : loops) {
    const auto trips = [&](double scale) {
      int count = 0;
      for (int draw = 0; draw < draws; ++draw) {
        const auto before = jittery_steps(random, loop.first, loop.second, 1);
        const auto after = jittery_steps(random, loop.first, loop.second, scale);
        count += change_in(reporting::statistic::median, before, after).exceeds(0.05) ||
                 change_in(reporting::statistic::mean, before, after).exceeds(0.05);
      }
      return count;
    };
    INFO(loop.first, " steps");
    CHECK(trips(1) <= draws / 100);
    CHECK(trips(1.1) >= draws * 98 / 100);
  }
}

TEST_CASE("a change that the steps vary too much to show is unknown, and neither fails nor passes") {
  const auto erratic = [](int slow_steps) {
    return loop_with([slow_steps](simulated_loop& loop, int step) {
      loop.launch("attention", step < slow_steps ? 6ms : 1ms);
    });
  };
  const two_runs runs(erratic(9), erratic(15));
  CHECK(runs.with_limit(0.05).verdict.status == gpuguard::status::unknown);
  CHECK_FALSE(runs.with_limit(0.05).ok());
}

TEST_CASE("real loops do not trip it against their own other half, and do when stretched by a tenth") {
  for (const std::string loop :
       {"cuda-host_sync", "pytorch-layout", "pytorch-input_stall", "jax-precision", "cupy-allocation"}) {
    INFO(loop);
    const gpuguard::recording run = io::load_recording(FIXTURES "/recordings/" + loop + "-mended.json.gz");
    const two_runs runs(run, stretched(run));
    CHECK(runs.with_limit(0.05).verdict.status == gpuguard::status::fail);
    reporting::analysed_run first = runs.before;
    reporting::analysed_run second = runs.before;
    first.steps.resize(first.steps.size() / 2);
    second.steps.erase(second.steps.begin(),
                       second.steps.begin() + static_cast<std::ptrdiff_t>(first.steps.size()));
    first.all_steps = first.steps;
    second.all_steps = second.steps;
    for (const reporting::comparison& result : {compare(first, second, 0.0), compare(second, first, 0.0)})
      CHECK(result.verdict.status != gpuguard::status::fail);
    CHECK(compare(first, second, 0.05).ok());
    CHECK(compare(second, first, 0.05).ok());
  }
}

TEST_CASE(
    "what differs between the hosts is told, and what one file does not say is not taken for the same") {
  gpuguard::recording earlier = plain_loop();
  gpuguard::recording later = earlier;
  earlier.gpus[0].name = "NVIDIA A100";
  later.gpus[0].name = "NVIDIA\x1b[2J H100";
  earlier.software = {"535.54.03", 12020, 8907, true};
  later.software = {"", 12020, 91400, false};
  const two_runs runs(earlier, later);
  const reporting::comparison result = runs.with_limit(std::nullopt);
  std::string differences;
  for (const reporting::host_difference& each : result.differences)
    differences += each.what + " " + each.before + "; ";
  CHECK(differences == "GPU NVIDIA A100; cuDNN 8.9.7; benchmark mode on; ");
  CHECK(result.not_compared == std::vector<std::string>{"host", "top clock", "power limit", "driver"});
  CHECK(to_text(result) != mentions("\x1b"));
}

TEST_CASE("a page stays under 2 MB, however many and long the names, and keeps the long kernels") {
  simulated_loop loop;
  loop.launch("the long one", 1s);
  for (std::uint32_t i = 0; i < 30'000; ++i) {
    loop.launch("short", 30us);
    const auto name = static_cast<gpuguard::text_id>(loop.run.texts.size());
    loop.run.texts.push_back(std::to_string(i) + std::string(300, '<'));
    loop.run.work.back().name = name;
    loop.run.work.back().stream = i % 50;
    loop.run.calls.back().thread = i % 50;
    loop.run.ranges.push_back({loop.run.calls.back().time, name, i % 50});
  }
  const reporting::analysed_run analysed = reporting::analyse(loop.run, gpuguard::explain(loop.run));
  CHECK(to_html(compare(analysed, analysed, std::nullopt)).size() < 2'000'000);
  std::size_t drawn = 0;
  bool has_long_one = false;
  for (const reporting::timeline_lane& lane : lanes_of(analysed, {0s, loop.elapsed()})) {
    for (const reporting::timeline_bar& bar : lane.bars) {
      if (bar.style == std::string("compute")) drawn += bar.count;
      has_long_one = has_long_one || bar.name == "the long one";
    }
  }
  CHECK(drawn == loop.run.work.size());
  CHECK(has_long_one);
}

TEST_SUITE_END();
