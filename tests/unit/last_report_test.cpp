// What GPUGUARD_REPORT leaves behind, however a process ends. Only children use timers: a child reports
// nothing once its parent has.

#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include <gpuguard/timing.hpp>

#include "support/host.hpp"
#include "support/text.hpp"

using namespace std::chrono_literals;
using namespace support;

namespace {

struct reporting_job : scratch_directory {
  [[nodiscard]] outcome run_with(const char* report, const std::function<void()>& work) const {
    return run_in_child([&] {
      ::setenv("GPUGUARD_REPORT", report, 1);
      if (::chdir(path().c_str()) != 0) return 1;
      work();
      return 0;
    });
  }

  [[nodiscard]] std::string first_scope_in(const char* file) const {
    return parse_json(read_file(*this / file))["scopes"][0]["name"];
  }
};

void time_one(const std::string& name) { GPUGUARD_HOST_TIMER(name); }

}  // namespace

TEST_SUITE_BEGIN("last_report");

TEST_CASE_FIXTURE(reporting_job,
                  "what follows a reset is reported, though it has as many calls, and nothing twice") {
  const outcome result = run_with("table", [] {
    time_one("before");
    gpuguard::print_timings();
    gpuguard::reset_timings();
    time_one("after");
  });
  CHECK(occurrences(result.out, "before") == 1);
  CHECK(occurrences(result.out, "after") == 1);
  const auto print_once = [] {
    time_one("once");
    gpuguard::print_timings();
  };
  CHECK(occurrences(run_with("table", print_once).out, "once") == 1);
}

TEST_CASE_FIXTURE(reporting_job, "a signal handler may call exit in the middle of a timer") {
  for (int round = 0; round < 30; ++round) {
    const outcome result = run_with("json:out.json,trace:trace.json", [round] {
      time_one("step " + std::to_string(round));
      std::signal(SIGALRM, [](int) { std::exit(0); });  // NOLINT(bugprone-signal-handler): as users do
      const itimerval soon{{}, {0, 500 + 37 * round}};
      ::setitimer(ITIMER_REAL, &soon, nullptr);
      while (true) GPUGUARD_HOST_TIMER("spin");
    });
    REQUIRE(result.status == 0);
    CHECK(first_scope_in("out.json") == "step " + std::to_string(round));
    CHECK(is_json(read_file(*this / "trace.json")));
  }
}

TEST_CASE_FIXTURE(reporting_job, "a report at intervals outlives SIGKILL") {
  const outcome result = run_with("json:out.json", [] {
    ::setenv("GPUGUARD_REPORT_EVERY", "20ms", 1);
    time_one("step");
    while (!std::filesystem::exists("out.json")) std::this_thread::sleep_for(5ms);
    std::raise(SIGKILL);
  });
  CHECK(result.status == 128 + SIGKILL);
  CHECK(first_scope_in("out.json") == "step");
}

TEST_CASE_FIXTURE(reporting_job, "paths stay where they were meant, however the list is parted") {
  std::filesystem::create_directory(*this / "elsewhere");
  const outcome result = run_with("json:a.json; json:b b.json json:c.json", [] {
    time_one("step");
    std::filesystem::current_path("elsewhere");
  });
  CHECK(result.err.empty());
  for (const char* file : {"a.json", "b b.json", "c.json"}) CHECK(first_scope_in(file) == "step");
}

TEST_CASE_FIXTURE(reporting_job, "an empty trace is not blamed on a switch that was on") {
  const outcome result = run_with("none", [] {
    time_one("before");
    gpuguard::set_tracing(true);
    gpuguard::save_timings("trace.json", gpuguard::timing_format::trace);
  });
  CHECK(result.err == mentions("no scope was measured while tracing was on"));
}

TEST_SUITE_END();
