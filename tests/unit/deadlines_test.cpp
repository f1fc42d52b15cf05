// Probes on a driver that never answers.

#include <cstring>
#include <thread>

#include <gpuguard/cluster.hpp>
#include <gpuguard/preflight.hpp>
#include <gpuguard/watch.hpp>
#include <gpuguard/detail/checks/watched_thread.hpp>

#include "stand_in/machine.hpp"
#include "support/host.hpp"

using namespace std::chrono_literals;
using namespace support;

namespace {

struct sick_node {
  sick_node() {
    stand_in::reset();
    needs.probe_timeout = 300ms;
  }
  sick_node(const sick_node&) = delete;
  sick_node& operator=(const sick_node&) = delete;
  ~sick_node() { recover(); }

  void recover() const {
    stand_in::stall("");
    // The count also orders what those threads did before what comes next.
    const auto& stuck = gpuguard::detail::shared_until_fork<gpuguard::detail::stuck_threads>().count;
    while (thread_count() > threads || stuck > 0) std::this_thread::sleep_for(1ms);
  }

  [[nodiscard]] std::string driver_failure() const {
    const gpuguard::report result = gpuguard::run_preflight(needs);
    CHECK(result.status_of("driver") == gpuguard::status::fail);
    return result.find("driver")->summary;
  }

  gpuguard::requirements needs;
  /// Counted once a sanitizer has started any of its own.
  std::size_t threads = (std::thread([] {}).join(), thread_count());
};

}  // namespace

TEST_SUITE_BEGIN("deadlines");

// First, as a child can use the stand-in only before its parent has.
TEST_CASE("a word comes before the finding, and the process ends even if the driver's exit handler cannot") {
  const outcome result = run_in_child([] {
    stand_in::stall("cuInit");
    std::atexit([] { stand_in::wait_if_stalled("cuInit"); });
    const scoped_variable timeout("GPUGUARD_TIMEOUT", "5.5s");
    gpuguard::ready_or_exit();
    return 0;
  });
  CHECK(result.status == 1);
  CHECK(occurrences(result.err, "gpuguard: still waiting for cuInit; giving it up after 5.50 s") == 1);
  CHECK(result.err ==
        mentions("FAIL    driver: the driver does not answer: cuInit has not returned after 5.50 s"));
}

TEST_CASE_FIXTURE(sick_node, "the call that never returns is named") {
  for (const char* call : {"cuInit", "nvmlInit_v2", "nvmlDeviceGetCurrentClocksThrottleReasons"}) {
    stand_in::stall(call);
    CHECK(driver_failure() == mentions(std::string(call, 6)));
    recover();
  }
  CHECK(gpuguard::run_preflight(needs).ok());
}

TEST_CASE_FIXTURE(sick_node, "the GPUs are still listed when only a sensor is stuck") {
  stand_in::stall_nvml(true);
  const gpuguard::snapshot host = gpuguard::take_snapshot(needs);
  CHECK(host.devices.size() == 1);
  CHECK(to_json(host) == mentions("\"stuck_ms\": 300"));
  CHECK(gpuguard::judge(host).status_of("thermal") == gpuguard::status::unknown);
}

TEST_CASE_FIXTURE(sick_node, "an assertion about another check tells of it too") {
  stand_in::stall("cuInit");
  CHECK(thrown_by<gpuguard::preflight_error>([&] { assert_cudnn_loaded(needs); }).what() ==
        mentions("cuInit has not returned"));
}

TEST_CASE_FIXTURE(sick_node, "an exception from the application waits for the probe, or gives it up") {
  const auto& stuck = gpuguard::detail::shared_until_fork<gpuguard::detail::stuck_threads>().count;
  gpuguard::declare_benchmark_mode(
      []() -> gpuguard::algorithm_choice { throw std::runtime_error("no config"); });
  stand_in::stall("cuInit");
  CHECK_THROWS_WITH(gpuguard::assert_ready(needs), "no config");
  CHECK(stuck == 1);
  recover();

  needs.probe_timeout = 1min;
  stand_in::stall("cuInit");
  std::atomic<bool> has_answered{false};
  std::thread slow_driver([&has_answered] {
    std::this_thread::sleep_for(200ms);
    has_answered = true;
    stand_in::stall("");
  });
  CHECK_THROWS_WITH(gpuguard::assert_ready(needs), "no config");
  CHECK(has_answered);
  CHECK(stuck == 0);
  slow_driver.join();
  gpuguard::declare_benchmark_mode(nullptr);
}

TEST_CASE_FIXTURE(sick_node, "a skipped check probes nothing") {
  stand_in::stall("nvmlInit_v2");
  const std::string sensors = "driver,thermal,power,memory_health,pcie,resources";
  {
    const scoped_variable skip("GPUGUARD_SKIP", sensors.c_str());
    CHECK(gpuguard::take_snapshot(needs).devices.size() == 1);
  }
  const scoped_variable skip("GPUGUARD_SKIP", (sensors + ",arch,cudnn").c_str());
  const int starts = stand_in::state().cuda_starts;
  CHECK(gpuguard::run_preflight(needs).ok());
  CHECK(stand_in::state().cuda_starts == starts);
  CHECK(stand_in::stalled_calls() == 0);
}

TEST_CASE_FIXTURE(sick_node, "a load test may outlast the deadline, but none of its calls may") {
  stand_in::state().link_bytes_per_second = 50e9;
  needs.probe_timeout = 1s;
  needs.load.duration = 1500ms;
  CHECK(gpuguard::run_preflight(needs).status_of("driver") == gpuguard::status::pass);

  needs.load.duration = 1ms;
  stand_in::stall("cuStreamSynchronize");
  CHECK(driver_failure() == mentions("cuStreamSynchronize"));
  recover();

  needs.load.duration = 1h;
  needs.load.workload = [] { stand_in::stall_nvml(true); };
  CHECK(driver_failure() == mentions("nvmlDeviceGetCurrentClocks"));
}

TEST_CASE_FIXTURE(sick_node, "the other ranks hear of it, and a watch does not start") {
  stand_in::stall("cuInit");
  std::string sent;
  const gpuguard::communicator job(0, 1, [&sent](const void* mine, void* all, std::size_t bytes) {
    sent.append(static_cast<const char*>(mine), bytes);
    std::memcpy(all, mine, bytes);
  });
  CHECK_FALSE(run_preflight(job, needs).ok());
  CHECK(sent == mentions("cuInit has not returned"));

  const scoped_variable timeout("GPUGUARD_TIMEOUT", "300ms");
  CHECK(thrown_by<gpuguard::error>([] { const gpuguard::watch cards; }).what() ==
        mentions("cuInit has not returned"));
}

TEST_SUITE_END();
