#include <cudnn.h>

#include <gpuguard/gpuguard.hpp>
#include <gpuguard/detail/base/driver_api.hpp>
#include <gpuguard/detail/checks/load_probe.hpp>

#include "support/gpu.hpp"
#include "support/host.hpp"

using namespace support;
namespace detail = gpuguard::detail;

TEST_SUITE_BEGIN("probes");

TEST_CASE("preflight passes, creates no context, and leaves no error") {
  const gpuguard::report result = gpuguard::run_preflight();
  MESSAGE(to_text(result, {false, true}));
  CHECK(result.ok());
  CHECK(result.status_of("driver") == gpuguard::status::pass);
  unsigned flags = 0;
  int active = 1;
  REQUIRE(detail::driver().primary_context_state(0, &flags, &active) == 0);
  CHECK(active == 0);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("the readings agree with nvidia-smi") {
  const gpuguard::snapshot host = gpuguard::take_snapshot();
  const gpuguard::device_snapshot& gpu = host.devices.at(0);
  const auto smi = [&gpu](const std::string& field) {
    return std::string(detail::trim(
        run({"nvidia-smi", "-i", gpu.pci_bus_id, "--format=csv,noheader,nounits", "--query-gpu=" + field})
            .out));
  };
  CHECK(smi("name") == gpu.name);
  CHECK(smi("uuid") == gpu.uuid);
  CHECK(smi("compute_cap") == to_string(gpu.capability.value()));
  CHECK(smi("driver_version") == host.driver.kernel_module_version);
  CHECK(std::stoi(smi("clocks.max.sm")) == gpu.max_sm_clock_mhz.value());
  CHECK(std::stod(smi("enforced.power.limit")) == doctest::Approx(gpu.power_limit_w.value()));
  CHECK(std::stod(smi("power.default_limit")) == doctest::Approx(gpu.default_power_limit_w.value()));
  CHECK(std::stoi(smi("pcie.link.gen.max")) == gpu.pcie.max_generation.value());
  CHECK(std::stoi(smi("pcie.link.gen.gpumax")) == gpu.pcie.gpu_max_generation.value());
  CHECK(std::stoi(smi("pcie.link.width.max")) == gpu.pcie.max_width.value());
  CHECK(std::stoull(smi("memory.total")) == gpu.total_memory_bytes.value() >> 20U);
  CHECK(std::abs(std::stoi(smi("temperature.gpu")) - gpu.samples.at(0).temperature_c.value()) <= 5);
}

TEST_CASE("the health, mode and links of the card agree with nvidia-smi") {
  const scoped_variable one_of_two("WORLD_SIZE", "2");
  const gpuguard::snapshot host = gpuguard::take_snapshot();
  const gpuguard::device_snapshot& gpu = host.devices.at(0);
  const std::string all = run({"nvidia-smi", "-i", gpu.pci_bus_id, "-q"}).out;
  const auto says = [&all](const std::string& key, const std::string& value) {
    const std::size_t at = all.find(key);
    return at != std::string::npos && detail::contains(all.substr(at, all.find('\n', at) - at), value);
  };
  CHECK(says("GPU Recovery Action", "None") == (gpu.recovery_action == 0));
  CHECK(says("Compute Mode", "Default") == !gpu.compute_mode);
  CHECK(says("  Virtualization Mode", "None") == !gpu.in_virtual_machine);
  CHECK(gpu.rated_sm_clock_mhz.value() <= gpu.max_sm_clock_mhz.value());
  const std::string links = run({"nvidia-smi", "nvlink", "-s", "-i", gpu.pci_bus_id}).out;
  CHECK(static_cast<std::size_t>(gpu.peers.nvlinks.value()) == occurrences(links, "GB/s"));
}

TEST_CASE("memory is another's to a second process, and never to its owner") {
  std::size_t free = 0;
  std::size_t total = 0;
  REQUIRE(cudaMemGetInfo(&free, &total) == cudaSuccess);
  const device_array<char> most(free / 4 * 3);
  CHECK(gpuguard::run_preflight().status_of("resources") == gpuguard::status::pass);
  CHECK(run({GPUGUARD, "doctor"}).out == mentions("other processes hold"));
}

TEST_CASE("the load test's copy between GPUs arrives, here within one") {
  CHECK(detail::peer_copy(0, 0).fault().empty());
}

TEST_CASE("the version read from cuDNN's files is the one that it reports") {
  CHECK(gpuguard::take_snapshot().cudnn.value().loaded_version == static_cast<int>(cudnnGetVersion()));
}

TEST_CASE("a failed cuDNN call is a gpuguard::error") {
  const auto failure = thrown_by<gpuguard::error>([] { GPUGUARD_CHECK(cudnnSetStream(nullptr, nullptr)); });
  CHECK(failure.source() == gpuguard::error_source::cudnn);
  CHECK(failure.what() == mentions("cudnnSetStream(nullptr, nullptr) failed: CUDNN_STATUS_BAD_PARAM"));
}

TEST_CASE("a mask that hides the GPU is named") {
  const outcome result = run({"CUDA_VISIBLE_DEVICES=99", QUICK_START});
  CHECK(result.status == 1);
  CHECK(result.err == mentions("CUDA_VISIBLE_DEVICES=\"99\" leaves no usable GPU"));
}

TEST_CASE("after a preflight that starts no CUDA, a forked worker can use it") {
  const outcome result = run({FORK_AFTER_PREFLIGHT});
  CHECK(result.status == 0);
  CHECK(result.out == mentions(gpuguard::take_snapshot().devices.at(0).uuid));
}

TEST_CASE("a preflight that starts no CUDA reads an odd mask as CUDA does") {
  gpuguard::requirements unstarted;
  unstarted.start_cuda = false;
  for (const char* mask : {"0\r", "0;1", "+0", " 0", "00", "0,99", "0,,0", "0,0", ",0", "x0", "-1"}) {
    const scoped_variable set("CUDA_VISIBLE_DEVICES", mask);
    const bool predicted = gpuguard::run_preflight(unstarted).status_of("driver") == gpuguard::status::pass;
    CHECK_MESSAGE(predicted == (run({QUICK_START}).status == 0), std::string(mask));
  }
}

TEST_SUITE_END();
