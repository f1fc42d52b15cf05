#include <thread>

#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/checks/load_probe.hpp>
#include <gpuguard/detail/checks/watched_thread.hpp>

#include "stand_in/simulation.hpp"
#include "support/host.hpp"
#include "support/text.hpp"

using namespace std::chrono_literals;
using namespace support;
using gpuguard::status;
using stand_in::state;

namespace {

struct loaded_host {
  loaded_host() {
    stand_in::reset(2);
    state().link_bytes_per_second = 25e9;
    for (stand_in::card& card : state().cards) {
      card.reasons = {0x1, 0x4};
      card.busy_link = {4, 16};
    }
    needs.load.duration = 1200ms;
  }

  gpuguard::requirements needs;
};

}  // namespace

TEST_SUITE_BEGIN("load");

TEST_CASE("the built-in kernel assembles") {
  scratch_directory scratch;
  const outcome result =
      run({NVCC, "-cubin", "-arch=sm_75", "-Werror=all-warnings",
           scratch.write("work.ptx", gpuguard::detail::ordinary_work_ptx), "-o", scratch / "work.cubin"});
  CHECK_MESSAGE(result.status == 0, result.err);
}

TEST_CASE_FIXTURE(loaded_host, "a copy between GPUs is verified, and peer access is left as it was") {
  using fault = stand_in::machine::peer_fault;
  state().has_peer_access = needs.all_devices = true;
  needs.load.duration = 10ms;
  needs.probe_timeout = 2s;
  const auto verdict = [this] { return *run_preflight(needs).find("interconnect"); };
  CHECK(verdict().status == status::pass);
  state().peer_copies = fault::vanishes;
  CHECK(verdict().evidence == "to GPU 1: the wrong bytes arrived");
  CHECK(state().peers_enabled == 0);
  {
    const scoped_variable known_fault("NCCL_P2P_DISABLE", "1");
    CHECK(verdict().status == status::pass);
  }
  state().peer_copies = fault::hangs;
  CHECK(verdict().evidence == "to GPU 1: it never ended");
  stand_in::stall("");
  while (gpuguard::detail::shared_until_fork<gpuguard::detail::stuck_threads>().count > 0)
    std::this_thread::sleep_for(1ms);
}

TEST_CASE_FIXTURE(loaded_host, "a healthy card passes under load, and only the judged one is touched") {
  int progress = 0;
  needs.load.duration = 2s;
  needs.load.progress = [&progress](std::chrono::milliseconds) { ++progress; };
  const gpuguard::snapshot host = take_snapshot(needs);
  const gpuguard::report result = judge(host);
  CHECK(result.find("thermal")->summary == mentions("s of load"));
  CHECK(result.status_of("pcie") == status::pass);
  CHECK(result.find("pcie")->evidence == mentions("GB/s to the GPU"));
  CHECK(progress >= 1);
  CHECK(state().kernels_launched > 0);
  CHECK_FALSE(stand_in::has_context(1));
  CHECK(stand_in::api_call()->allocations.empty());
  CHECK(state().events_alive == 0);

  const auto saved = parse_json(to_json(host))["devices"][0];
  CHECK(saved["load_ms"] >= 2000);
  CHECK(saved["samples"].size() > 1);
  CHECK(saved["pcie"]["upload_bytes_per_second"] <= 25.1e9);
}

TEST_CASE_FIXTURE(loaded_host,
                  "a card that is fine when idle and overheats under load fails, and the load ends there") {
  state().cards[1].reasons = {0x1, 0, 0x60};
  state().cards[1].temperature_c = 80;
  needs.all_devices = true;
  needs.load.duration = 1h;
  const gpuguard::report result = run_preflight(needs);
  CHECK(result.status_of("thermal") == status::fail);
  CHECK(result.find("thermal")->subject == mentions("GPU 1"));

  const long launched = state().kernels_launched;
  CHECK_FALSE(run_preflight(needs).ok());
  CHECK(state().kernels_launched == launched);
}

TEST_CASE_FIXTURE(loaded_host, "a link that stays slow warns") {
  SUBCASE("by its state") {
    state().cards[0].busy_link = {4, 8};
    CHECK(run_preflight(needs).find("pcie")->summary == mentions("under load the link runs at Gen 4 x8"));
  }
  SUBCASE("by its copies") {
    state().link_bytes_per_second = 3e9;
    CHECK(run_preflight(needs).find("pcie")->summary == mentions("under a quarter of the 31.5 GB/s"));
  }
}

TEST_CASE_FIXTURE(loaded_host,
                  "the application's workload takes the built-in one's place, on the calling thread") {
  const auto caller = std::this_thread::get_id();
  int steps = 0;
  needs.load.workload = [&] {
    steps += std::this_thread::get_id() == caller ? 1 : -1000;
    std::this_thread::sleep_for(10ms);
  };
  CHECK(run_preflight(needs).status_of("thermal") == status::pass);
  CHECK(steps > 1);
  CHECK(state().kernels_launched == 0);

  needs.load.workload = [] { throw std::range_error("bad batch"); };
  CHECK_THROWS_AS(static_cast<void>(run_preflight(needs)), std::range_error);
  CHECK(stand_in::api_call()->allocations.empty());
}

TEST_CASE_FIXTURE(loaded_host, "a load that cannot run is unknown, not a pass") {
  state().device_room = 64U << 20U;
  needs.load.duration = 1h;
  const gpuguard::report result = run_preflight(needs);
  CHECK(result.status_of("thermal") == status::unknown);
  CHECK(result.find("thermal")->summary == mentions("cuMemAlloc failed"));
  CHECK(result.ok());
}

TEST_CASE_FIXTURE(loaded_host, "a card that dies under the load fails") {
  needs.load.duration = 1h;
  SUBCASE("as CUDA sees it") { state().kernels_until_fault = state().kernels_launched + 500; }
  SUBCASE("at once") { state().kernels_until_fault = state().kernels_launched + 1; }
  SUBCASE("as NVML sees it") { state().cards[0].lost_after_samples = 2; }
  CHECK(run_preflight(needs).status_of("driver") == status::fail);
}

TEST_CASE_FIXTURE(loaded_host, "a load without CUDA, or without an end, is rejected") {
  SUBCASE("without CUDA") { needs.start_cuda = false; }
  SUBCASE("too long") { needs.load.duration = 2h; }
  SUBCASE("negative") { needs.load.duration = -1s; }
  CHECK(thrown_by<gpuguard::error>([&] { assert_ready(needs); }).source() == gpuguard::error_source::usage);
}

TEST_SUITE_END();
