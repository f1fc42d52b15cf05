// `gpuguard run` and `gpuguard status` on a job whose memory runs out, on the stand-in driver and CUPTI.

#include <csignal>

#include "explain/gpuguard_run.hpp"
#include "support/text.hpp"

using namespace support;

namespace {

struct allocating_job : scratch_directory {
  [[nodiscard]] outcome run_in(const std::string& mode, std::vector<std::string> options = {}) const {
    options.insert(options.end(), {"--", PRETEND_ALLOCATIONS, mode});
    return gpuguard_run(options, {"TMPDIR=" + path()});
  }

  [[nodiscard]] outcome status() const { return run({"TMPDIR=" + path(), GPUGUARD, "status"}); }

  static std::string line_with(const std::string& comment) {
    const std::string text = read_file(SOURCE_DIR "/pretend_allocations.cpp");
    return "pretend_allocations.cpp:" +
           std::to_string(1 + occurrences(text.substr(0, text.find("  // " + comment + "\n")), "\n"));
  }
};

}  // namespace

TEST_SUITE_BEGIN("memory_run");

TEST_CASE_FIXTURE(allocating_job,
                  "a leak is told while the job runs, when it dies, in the files, and afterwards") {
  const outcome result =
      run_in("leak", {"--for", "1s", "--json", *this / "why.json", "--save", *this / "run.json"});
  CHECK(result.status == 1);
  CHECK(result.err.find("WARN    memory_growth") < result.err.find("FAIL    out_of_memory"));
  CHECK(occurrences(result.err, "FAIL    out_of_memory") == 1);
  const auto why = parse_json(read_file(*this / "why.json"));
  CHECK(why["ok"] == false);
  CHECK(why["findings"][0]["source"] == line_with("leak"));
  CHECK(why["findings"][0]["edits"][0]["id"] == "free_blocks");
  std::uint64_t taken = 0;
  for (const auto& holder : why["memory"]["holders"]) taken += holder["bytes"].get<std::uint64_t>();
  CHECK(static_cast<double>(taken) ==
        doctest::Approx(why["memory"]["capacity_bytes"].get<double>()).epsilon(0.002));
  CHECK(parse_json(run({GPUGUARD, "explain", "--json", *this / "run.json"}).out) == why);

  CHECK(status().status == 1);
  CHECK(status().out == mentions("ago: memory has leaked"));
  CHECK(run_in("handled").status == 0);
  CHECK(status().status == 0);
  CHECK(status().out == mentions("of an earlier run: it died"));
}

TEST_CASE_FIXTURE(allocating_job, "a leak needs no steps to be named") {
  CHECK(run_in("leak", {"--after", "1h"}).err == mentions("memory has leaked"));
}

TEST_CASE_FIXTURE(allocating_job, "a neighbour is named") {
  const outcome result = run_in("neighbour");
  CHECK(result.err == mentions("other processes hold 60.0 GiB of the card's 80.0 GiB: process 1"));
  CHECK(result.err == mentions("was asked for 30.0 GiB at " + line_with("large")));
}

TEST_CASE_FIXTURE(allocating_job, "a failure is told after an abort, before any work, and outside a window") {
  for (const std::string mode : {"abort", "at_once"}) {
    for (const std::string after : {"0s", "1h"}) {
      const outcome result = run_in(mode, {"--after", after, "--json", *this / "why.json"});
      INFO(mode, " after ", after);
      CHECK(result.status == (mode == "abort" ? 128 + SIGABRT : 1));
      CHECK(result.err.find("the job's own error") < result.err.find("gpuguard: "));
      CHECK(occurrences(result.err, "the job needs at least 204 GiB, and there is room for 78.5 GiB") == 1);
      CHECK(parse_json(read_file(*this / "why.json"))["findings"][0]["check"] == "out_of_memory");
    }
  }
}

TEST_CASE_FIXTURE(allocating_job, "an error that the job survives is no failure") {
  for (const std::string mode : {"handled", "_exit", "goes_on"})
    CHECK_MESSAGE(run_in(mode).err != mentions("out_of_memory"), mode);
  CHECK(run_in("goes_on", {"--after", "1h"}).err != mentions("out_of_memory"));
  CHECK(status().status == 2);
}

TEST_CASE_FIXTURE(allocating_job, "under Compute Sanitizer memory is left alone too") {
  const outcome result =
      gpuguard_run({"--", "env", "NV_SANITIZER_INJECTION_PORT_BASE=1", PRETEND_ALLOCATIONS, "threads"});
  CHECK(result.out == mentions("gpuguard-run"));
  CHECK(result.out != mentions("gpuguard-memory"));
  CHECK(run_in("threads").out == mentions("gpuguard-memory"));
}

TEST_SUITE_END();
