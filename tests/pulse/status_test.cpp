// `gpuguard status` on the pulses of made-up jobs.

#include <fstream>
#include <functional>

#include "hangs/state_file.hpp"
#include "pulse/job_view.hpp"
#include "support/host.hpp"
#include "support/text.hpp"

using namespace support;
using namespace std::chrono_literals;

namespace {

/// Eight ranks on each host. All wait 2 ms for the network, and 8 ms more for any `slow` one.
struct made_up_job {
  scratch_directory folder;

  made_up_job(int ranks, int slow, const std::function<void(pulse::saved_pulse&)>& make_slow) {
    for (int rank = 0; rank < ranks; ++rank) {
      pulse::saved_pulse own;
      own.process = {"node" + std::to_string(rank / 8), "elsewhere", 100 + rank, 1, {}, "job", rank, ranks};
      own.began = (own.written = hangs::wall_clock_now() + 5min) - 1h;
      own.steps = 1000;
      own.step = slow >= 0 ? 40ms : 32ms;
      own.activity = "steps";
      own.place = "train.py:21 in main";
      own.gpus = {{rank % 8, 97, 1980, 60, 1 << 30, -1}};
      own.window = {28ms, 2ms, slow >= 0 && rank != slow ? 10ms : 2ms, 1980};
      if (rank == slow) make_slow(own);
      REQUIRE(hangs::state_file(folder.path(), own.process, hangs::pulse_suffix).write(own) == 0);
    }
  }

  [[nodiscard]] outcome status(std::vector<std::string> options = {}) const {
    options.insert(options.begin(), {GPUGUARD, "status", folder.path()});
    return run(options);
  }
};

void compute_longer(pulse::saved_pulse& own) { own.window->gpu += 8ms; }

}  // namespace

TEST_SUITE_BEGIN("status");

TEST_CASE("it shows each rank, and names the one that the others wait for, and why") {
  const made_up_job even(4, -1, {});
  CHECK(find_matches(even.status().out,
                     "rank \\d +node0 +steps +32.0 ms +1000 +97% +1.00 GiB +train.py:21 in main")
            .size() == 4);
  CHECK(even.status().out != mentions("straggler"));

  const auto said = [](const std::function<void(pulse::saved_pulse&)>& make_slow) {
    const outcome result = made_up_job(16, 11, make_slow).status();
    CHECK(result.status == 0);
    CHECK(result.out ==
          mentions("straggler: rank 11, process 111 on node1: the others wait about 8.00 ms a step for it"));
    return result.out;
  };
  CHECK(said(compute_longer) == mentions("its GPU works for 36.0 ms a step, against 28.0 ms"));
  CHECK(said([](auto& own) {
          own.window = {36ms, 2ms, 2ms, 1400};
        }) == mentions("clock is at 1400 MHz, against 1980"));
  CHECK(said([](auto& own) {
          own.window = {28ms, 10ms, 2ms, 1980, "input_stall: it waits"};
        }) == mentions("it warns of input_stall"));
  CHECK(said([](auto& own) {
          compute_longer(own);
          own.warnings = {{"slowdown", "steps have become longer: one kernel", "look"}};
        }) == mentions("its steps have become longer"));
}

TEST_CASE("a rank that is slower, but that nobody waits for, is no straggler") {
  const made_up_job apart(2, 1, [](pulse::saved_pulse& own) { own.window = {60ms, 2ms, 10ms}; });
  CHECK(apart.status().out != mentions("straggler"));
}

TEST_CASE("ten thousand ranks fit on a screen, and all are in the JSON") {
  const made_up_job large(10'000, 7777, compute_longer);
  const std::string text = large.status().out;
  CHECK(occurrences(text, "\n") < 12);
  CHECK(text == mentions("9999 ranks"));
  CHECK(text == mentions("straggler: rank 7777"));
  const auto json = parse_json(large.status({"--json"}).out);
  CHECK(json["processes"].size() == 10'000);
  CHECK(json["processes"][7777]["step_ns"] == 40'000'000);
  CHECK(json["findings"][0]["check"] == "straggler");
}

TEST_CASE("it writes the pulses for Prometheus, and replaces no other file") {
  const made_up_job job(2, -1, {});
  const std::string path = job.folder / "job.prom";
  CHECK(job.status({"--prometheus", path}).status == 0);
  CHECK(read_file(path) ==
        mentions("gpuguard_job_step_seconds{host=\"node0\",process=\"101\",rank=\"1\"} 0.032\n"));
  CHECK(
      read_file(path) ==
      mentions(
          "gpuguard_job_gpu_utilization_ratio{gpu=\"0\",host=\"node0\",process=\"100\",rank=\"0\"} 0.97\n"));
  std::ofstream(path) << "theirs 1\n";
  CHECK(job.status({"--prometheus", path}).status == 2);
  CHECK(read_file(path) == "theirs 1\n");
}

TEST_CASE("a damaged pulse is named beside the others, and a program's text stays text") {
  const made_up_job job(2, 1, [](pulse::saved_pulse& own) { own.place = "\x1b[2Jevil.py:1"; });
  std::ofstream(job.folder / "7-7-node.pulse") << R"({"gpuguard_pulse": 1, "write": 1, "end_of_write": 1})";
  CHECK(job.status().out == mentions("7-7-node.pulse: it is damaged"));
  CHECK(job.status().out == mentions("evil.py:1"));
  CHECK(job.status().out != mentions("\x1b"));
  CHECK(job.status({"--explain", "--rank", "5"}).err == mentions("no running process of rank 5"));
}

TEST_CASE("a rank whose steps have recovered since its window is no straggler") {
  const made_up_job job(2, 1, [](pulse::saved_pulse& own) { own.window->gpu += 8ms, own.step = 20ms; });
  CHECK(job.status().out != mentions("straggler"));
}

TEST_CASE("a pulse of format 1 opens") {
  const outcome shown = run({GPUGUARD, "status", FIXTURES "/pulses"});
  CHECK(shown.out == mentions("ended"));
  CHECK(shown.out == mentions("WARN    pauses"));
  CHECK(parse_json(run({GPUGUARD, "status", "--json", FIXTURES "/pulses"})
                       .out)["processes"][0]["run"]["checkpoints_ns"] > 0);
}

TEST_SUITE_END();
