#include <dlfcn.h>

#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/base/text.hpp>

#include "stand_in/machine.hpp"
#include "support/host.hpp"

using namespace support;
using gpuguard::requirements;
using gpuguard::status;
using stand_in::state;

namespace {

std::string uuid_of(const char* prefix, char digit) {
  return gpuguard::detail::replace_all(prefix + std::string("-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"), "x",
                                       std::string(1, digit));
}

void overheat(stand_in::card& card) {
  card.reasons = {0x60};
  card.temperature_c = 88;
}

struct two_gpus {
  two_gpus() { stand_in::reset(2); }
  scoped_variable no_mask{"CUDA_VISIBLE_DEVICES", nullptr};
  scoped_variable default_order{"CUDA_DEVICE_ORDER", nullptr};
};

requirements without_cuda() {
  requirements needs;
  needs.start_cuda = false;
  return needs;
}

}  // namespace

TEST_SUITE_BEGIN("probes");

TEST_CASE_FIXTURE(two_gpus, "every reading lands in its field, after one sample, with no context made") {
  const gpuguard::snapshot host = gpuguard::take_snapshot();
  CHECK(host.driver.path == mentions("stand_in"));
  CHECK(host.driver.physical_gpus == 2);
  REQUIRE(host.devices.size() == 1);
  const gpuguard::device_snapshot& gpu = host.devices.front();
  CHECK(gpu.uuid == uuid_of("GPU", '1'));
  CHECK(gpu.capability == gpuguard::compute_capability{9, 0});
  CHECK(gpu.max_sm_clock_mhz == 1980);
  CHECK(gpu.slowdown_temperature_c == 89);
  CHECK(gpu.power_limit_w == 650);
  CHECK(gpu.default_power_limit_w == 700);
  CHECK(gpu.remap_failed == false);
  CHECK(gpu.free_memory_bytes == 70ULL << 30U);
  CHECK(std::vector{gpu.pcie.generation, gpu.pcie.max_generation, gpu.pcie.gpu_max_generation, gpu.pcie.width,
                    gpu.pcie.max_width} == std::vector<std::optional<int>>{1, 4, 5, 8, 16});
  REQUIRE(gpu.samples.size() == 1);
  CHECK(gpu.samples.front().temperature_c == 35);
  CHECK(gpu.samples.front().sm_clock_mhz == 345);
  CHECK_FALSE(gpu.samples.front().utilization_percent.has_value());
  CHECK_FALSE(stand_in::has_context(0));
}

TEST_CASE_FIXTURE(two_gpus, "a healthy host passes in silence") {
  CHECK(capture_stderr([] {
          gpuguard::assert_ready();
          gpuguard::ready_or_exit();
          gpuguard::assert_arch_compatible();
          gpuguard::assert_not_throttled();
        }).empty());
}

TEST_CASE_FIXTURE(two_gpus, "CUDA's devices are matched to NVML's by UUID, and the current one is judged") {
  state().cuda_order = {1, 0};
  overheat(state().cards[0]);
  CHECK(gpuguard::run_preflight().status_of("thermal") == status::pass);

  REQUIRE(cudaSetDevice(1) == cudaSuccess);
  const auto failure = thrown_by<gpuguard::preflight_error>([] { gpuguard::assert_not_throttled(); });
  CHECK(failure.what() == mentions(uuid_of("GPU", '1')));
  CHECK(failure.what() == mentions("3 of 3 samples"));
  CHECK(failure.report().status_of("thermal") == status::fail);
  CHECK_FALSE(stand_in::has_context(0));
}

TEST_CASE_FIXTURE(two_gpus, "a blip ends the sampling early, and is printed as a warning") {
  overheat(state().cards[1]);
  state().cards[1].reasons.push_back(0);
  requirements needs;
  needs.all_devices = true;
  CHECK(capture_stderr([&] { gpuguard::assert_ready(needs); }) == mentions("WARN    thermal: GPU 1"));
  CHECK(state().cards[0].samples_taken == 1);
  CHECK(state().cards[1].samples_taken == 2);
}

TEST_CASE_FIXTURE(two_gpus, "a MIG instance has its card's sensors and its own memory") {
  state().cards[0].mig_id = 0xAA;
  const gpuguard::device_snapshot gpu = gpuguard::take_snapshot().devices.at(0);
  CHECK(gpu.uuid == uuid_of("MIG", 'a'));
  CHECK(gpu.samples.at(0).temperature_c == 35);
  CHECK(gpu.total_memory_bytes == 10ULL << 30U);
}

TEST_CASE_FIXTURE(two_gpus, "MIG is read and named where CUDA does not start") {
  state().cards[1].mig_id = 0xAA;
  state().init_error = 3;
  CHECK(gpuguard::take_snapshot().driver.mig_gpus == 1);
  CHECK(to_text(gpuguard::run_preflight()) == mentions("MIG is switched on for 1 GPU"));
}

TEST_CASE_FIXTURE(two_gpus, "what NVML will not tell is unknown, and no failure") {
  SUBCASE("unsupported") { state().cards[0].reading_error = 3; }
  SUBCASE("denied") { state().cards[0].reading_error = 4; }
  SUBCASE("mismatched") { state().nvml_error = 18; }
  const gpuguard::report result = gpuguard::run_preflight();
  CHECK(result.ok());
  for (const char* check : {"thermal", "power", "memory_health", "pcie"}) {
    CHECK(result.status_of(check) == status::unknown);
  }
  CHECK(capture_stderr([] { gpuguard::assert_not_throttled(); }) == mentions("not measured"));
}

TEST_CASE_FIXTURE(two_gpus, "a driver that cannot start is named by its path") {
  state().init_error = 802;
  CHECK(thrown_by<gpuguard::preflight_error>([] { gpuguard::assert_arch_compatible(); }).what() ==
        mentions("stand_in/lib/libcuda.so.1"));
  const outcome exited = run_in_child([] { return gpuguard::ready_or_exit().ok() ? 0 : 5; });
  CHECK(exited.status == 1);
  CHECK(exited.err == mentions("FAIL    driver"));
}

TEST_CASE_FIXTURE(two_gpus, "a driver older than the calling file's runtime fails") {
  state().driver_version = CUDART_VERSION - 1000;
  CHECK(gpuguard::run_preflight().find("driver")->summary == mentions("too old"));
}

TEST_CASE_FIXTURE(two_gpus, "without CUDA, the devices are worked out from the mask") {
  const auto judged_uuids = [] {
    std::string uuids;
    for (const auto& gpu : gpuguard::take_snapshot(without_cuda()).devices) {
      uuids += gpu.uuid.substr(4, 1) + (gpu.candidate ? "?" : "");
    }
    return uuids;
  };
  CHECK(judged_uuids() == "1?2?");
  {
    const scoped_variable mask("CUDA_VISIBLE_DEVICES", "GPU-2222,GPU-1111");
    CHECK(judged_uuids() == "2");
  }
  {
    const scoped_variable order("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    const scoped_variable mask("CUDA_VISIBLE_DEVICES", "1");
    state().cards[0].bus = 9;
    CHECK(judged_uuids() == "1");
  }
  for (const char* useless : {"7,0", "0,0", ",0", "-1", ""}) {
    const scoped_variable mask("CUDA_VISIBLE_DEVICES", useless);
    CHECK(gpuguard::run_preflight(without_cuda()).status_of("driver") == status::fail);
  }
  for (const char* odd : {"0\r", "0;1", "+1", " 0", "0 1", "0,,1"}) {
    const scoped_variable mask("CUDA_VISIBLE_DEVICES", odd);
    CHECK(gpuguard::take_snapshot(without_cuda()).driver.visible_gpus == 1);
  }
  {
    const scoped_variable mask("CUDA_VISIBLE_DEVICES", "2");
    state().cards[0].mig_id = 0xAA;
    CHECK(gpuguard::run_preflight(without_cuda()).status_of("driver") == status::pass);
    const scoped_variable hidden("CUDA_VISIBLE_DEVICES", "-1");
    CHECK(gpuguard::run_preflight(without_cuda()).status_of("driver") == status::fail);
  }
  CHECK(state().cuda_starts == 0);
  CHECK(state().nvml_users == 0);
}

TEST_CASE_FIXTURE(two_gpus, "without CUDA, a bad GPU that may not be used only warns") {
  overheat(state().cards[1]);
  CHECK(gpuguard::run_preflight(without_cuda()).status_of("thermal") == status::warn);
  requirements every_gpu = without_cuda();
  every_gpu.all_devices = true;
  CHECK(gpuguard::run_preflight(every_gpu).status_of("thermal") == status::fail);
}

TEST_CASE_FIXTURE(two_gpus, "a saved snapshot holds CUDA's variables and no secrets") {
  const scoped_variable secret("NVIDIA_API_KEY", "hunter2");
  const scoped_variable slip("CUDA_LAUNCH_BLOCKNIG", "1");
  const scratch_directory scratch;
  save_snapshot(gpuguard::take_snapshot(), scratch / "host.json");
  CHECK(read_file(scratch / "host.json") == mentions("CUDA_LAUNCH_BLOCKNIG"));
  CHECK(read_file(scratch / "host.json") != mentions("hunter2"));
}

TEST_CASE_FIXTURE(two_gpus, "cuDNN on disk is not cuDNN loaded") {
  CHECK(thrown_by<gpuguard::preflight_error>([] { gpuguard::assert_cudnn_loaded(); }).what() ==
        mentions("cuDNN is required, but"));
}

TEST_SUITE_END();

// Each of these has a suite, and so a process, of its own: its library stays loaded.

TEST_CASE_FIXTURE(two_gpus,
                  "loaded libraries are judged, even after chdir, but not by a file that has replaced them" *
                      doctest::test_suite("loaded_library")) {
  namespace fs = std::filesystem;
  const scratch_directory scratch;
  fs::copy_file(LIBRARY_FOR_SM80, scratch / "libnet.so");
  const fs::path before = fs::current_path();
  fs::current_path(scratch.path());
  void* library = dlopen("./libnet.so", RTLD_LAZY);
  fs::current_path(before);
  REQUIRE(library != nullptr);
  CHECK(thrown_by<gpuguard::preflight_error>([] { gpuguard::assert_arch_compatible(); }).what() ==
        mentions(scratch / "libnet.so: no code"));

  fs::remove(scratch / "libnet.so");
  fs::copy_file(STAND_IN_LIBTORCH, scratch / "libnet.so");
  CHECK(gpuguard::run_preflight().status_of("arch") == status::unknown);
}

TEST_CASE("benchmark mode follows its sources" * doctest::test_suite("benchmark_mode")) {
  CHECK_FALSE(gpuguard::set_benchmark_mode(true));
  CHECK(thrown_by<gpuguard::preflight_error>([] { gpuguard::assert_benchmark_mode(); }).what() ==
        mentions("no known source"));

  REQUIRE(dlopen(STAND_IN_LIBTORCH, RTLD_LAZY | RTLD_LOCAL) != nullptr);
  CHECK(thrown_by<gpuguard::preflight_error>([] { gpuguard::assert_benchmark_mode(); }).what() ==
        mentions("source: libtorch"));
  CHECK(gpuguard::set_benchmark_mode(true));
  CHECK_NOTHROW(gpuguard::assert_benchmark_mode());

  auto choice = gpuguard::algorithm_choice::heuristic;
  gpuguard::declare_benchmark_mode([&choice] { return choice; });
  CHECK_THROWS_AS(gpuguard::assert_benchmark_mode(), gpuguard::preflight_error);
  choice = gpuguard::algorithm_choice::timed;
  CHECK(gpuguard::run_preflight().find("benchmark_mode")->evidence == "source: application");
  gpuguard::declare_benchmark_mode(nullptr);
  CHECK(gpuguard::run_preflight().find("benchmark_mode")->evidence == "source: libtorch");
}
