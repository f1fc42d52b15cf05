#include <gpuguard/watch.hpp>
#include <gpuguard/detail/watch/gpu_health.hpp>

#include "support/host.hpp"

using namespace std::chrono_literals;
using namespace support;
using namespace gpuguard::detail;
using gpuguard::device_sample;
using changes = std::vector<std::string>;

namespace {

const device_sample busy{{}, 0, 60, 1980, 100};
const device_sample capped{{}, 0x4, 70, 1300, 100};
const device_sample nearly_hot{{}, 0, 86, 1980, 100};
const device_sample hot{{}, 0x68, 91, 600, 100};
const device_sample braked{{}, 0x88, 50, 400, 100};
const device_sample unreadable{};

/// Plays samples to the verdicts, two to a simulated second.
struct playback {
  playback() {
    gpu.max_sm_clock_mhz = 1980;
    gpu.slowdown_temperature_c = 89;
    gpu.power_limit_w = gpu.default_power_limit_w = 700;
  }

  changes play(const std::vector<device_sample>& pattern, std::chrono::milliseconds length,
               std::chrono::milliseconds each_takes = 0ms) {
    changes told;
    for (std::size_t i = 0; 500ms * static_cast<int>(i) < length; ++i) {
      gpu.samples.push_back(pattern[i % pattern.size()]);
      gpu.samples.back().at = now += 500ms + each_takes;
      for (const gpuguard::finding& change : verdicts.update(gpu, now, each_takes))
        told.push_back(cat(change.check, " ", to_string(change.status)));
    }
    return told;
  }

  gpuguard::device_snapshot gpu;
  gpu_verdicts verdicts{30s, {}};
  std::chrono::milliseconds now{0};
};

}  // namespace

TEST_SUITE_BEGIN("verdicts");

TEST_CASE_FIXTURE(playback, "an hour at the power cap is no change, and takes no more memory than a minute") {
  CHECK(play({busy, capped, capped}, 1h).empty());
  CHECK(gpu.samples.size() == 61);
}

TEST_CASE_FIXTURE(playback, "heating is told once at each step, and so is the recovery") {
  CHECK(play({busy}, 10s).empty());
  CHECK(play({nearly_hot}, 10s) == changes{"thermal warn"});
  CHECK(play({hot}, 10min) == changes{"thermal fail"});
  CHECK(play({busy}, 25s).empty());
  CHECK(play({busy}, 10s) == changes{"thermal pass"});
  CHECK(play({hot}, 1min) == changes{"thermal fail"});
}

TEST_CASE_FIXTURE(playback, "flapping is told once") {
  SUBCASE("in blips") { CHECK(play({hot, busy, busy}, 10min) == changes{"thermal warn"}); }
  SUBCASE("in spells that last") {
    std::vector<device_sample> spells(40, busy);
    std::fill_n(spells.begin(), 6, hot);
    CHECK(play(spells, 10min) == changes{"thermal fail"});
  }
}

TEST_CASE_FIXTURE(playback, "a power brake fails, and a blip of one does not") {
  play({braked}, 500ms);
  CHECK(play({busy}, 1min).empty());
  CHECK(play({braked}, 1min) == changes{"power fail"});
}

TEST_CASE_FIXTURE(playback, "a flapping power brake is told once") {
  CHECK(play({braked, braked, busy}, 10min) == changes{"power warn"});
}

TEST_CASE_FIXTURE(playback, "a fault ends the run only once it has filled enough of the time") {
  CHECK(play({braked}, 2s) == changes{"power fail"});
  const device_sample warm_at_full_speed{{}, 0x20, 65, 1900, 100};
  play({warm_at_full_speed}, 15s);
  CHECK(verdicts.ends_run(0s));
  CHECK_FALSE(verdicts.ends_run(10s));
  play({braked}, 10s);
  CHECK(verdicts.ends_run(10s));
  play({hot}, 1min);
  CHECK(verdicts.ends_run(1h));
}

TEST_CASE_FIXTURE(playback, "a limit that is lowered in mid-run warns") {
  gpu.power_limit_w = 300;
  CHECK(play({capped}, 10min) == changes{"power warn"});
}

TEST_CASE_FIXTURE(playback, "a lost GPU is one failure") {
  play({busy}, 5s);
  gpu.nvml_error = nvml::gpu_is_lost;
  CHECK(play({unreadable}, 10min) == changes{"driver fail"});
  CHECK(verdicts.ends_run(10s));
}

TEST_CASE_FIXTURE(playback, "readings that fail now and then are nothing, and for good are unknown") {
  CHECK(play({busy, unreadable}, 1min).empty());
  CHECK(play({unreadable}, 10min) == changes{"driver unknown"});
  CHECK(verdicts.latest()[1].status == gpuguard::status::unknown);
}

TEST_CASE_FIXTURE(playback, "slow calls are told once") {
  CHECK(play({busy}, 5s, 300ms).empty());
  CHECK(play({busy}, 10s, 5s) == changes{"driver unknown"});
  CHECK(verdicts.latest()[0].summary == mentions("NVML took 5"));
  CHECK(play({busy}, 1min) == changes{"driver pass"});
}

TEST_CASE("the operator's switches apply, but for strictness") {
  const scoped_variable strict("GPUGUARD_STRICT", "1");
  CHECK(playback().play({nearly_hot}, 5s) == changes{"thermal warn"});
  const scoped_variable warn("GPUGUARD_WARN", "thermal");
  CHECK(playback().play({hot}, 5s) == changes{"thermal warn"});
  const scoped_variable skip("GPUGUARD_SKIP", "power");
  CHECK(playback().play({braked}, 5s).empty());
}

TEST_CASE("growth is told once, and so is its end, but a model that loads onto an idle GPU is no leak") {
  growth_verdicts verdicts;
  card_memory card{80ULL << 30U, 0, 0, {}};
  std::chrono::milliseconds now{0};
  const auto play = [&](int seconds, std::uint64_t mib_a_second, int utilization) {
    changes told;
    for (int i = 0; i < 2 * seconds; ++i) {
      card.own = card.used += mib_a_second << 19U;
      now += 500ms;
      if (verdicts.update(card, now, utilization)) told.emplace_back(to_string(verdicts.latest().status));
    }
    return told;
  };
  CHECK(play(30, 1024, 5).empty());
  CHECK(play(60, 0, 90).empty());
  CHECK(play(100, 10, 90).empty());
  CHECK(play(300, 10, 90) == changes{"warn"});
  CHECK(verdicts.latest().summary == mentions("MiB a minute, and will run out in about 79 minutes"));
  CHECK(std::stoi(verdicts.latest().summary.substr(std::string("GPU memory grows by").size())) ==
        doctest::Approx(600).epsilon(0.01));
  CHECK(play(900, 0, 90) == changes{"pass"});
}

TEST_SUITE_END();
