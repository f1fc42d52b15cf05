#pragma once

#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/rules/each_gpu.hpp>
#include <gpuguard/detail/rules/readings.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

/// Fails when CUDA cannot start, and names the cause.
[[nodiscard]] inline finding judge_driver(const snapshot& host, const requirements& needs) {
  const driver_snapshot& state = host.driver;
  const std::string evidence = driver_evidence(host);
  std::optional<diagnosis> cause = diagnose_driver(host);
  if (!cause) cause = diagnose_modules(host, needs);
  if (cause) return verdict(status::fail, cause->summary, evidence, cause->fix);
  if (state.nvml_error == nvml::version_mismatch) {
    return verdict(
        status::warn,
        "NVML's library does not match the kernel module (version mismatch): nvidia-smi and NCCL will fail",
        evidence, "reboot to finish the driver upgrade");
  }
  if (state.init_error) return verdict(status::pass, "CUDA starts", evidence);
  if (!state.cuda_started && state.nvml_error == nvml::success) {
    return verdict(status::pass, "the driver answers; CUDA was left unstarted, as asked", evidence);
  }
  return verdict(status::unknown, "whether CUDA starts is not known", evidence);
}

inline std::vector<finding> judge_driver_and_gpus(const snapshot& host, const requirements& needs) {
  std::vector<finding> findings;
  if (!host.devices.empty()) {
    findings = for_each_gpu(host, [](const device_snapshot& gpu) {
      const auto death = diagnose_dead_gpu(gpu);
      return death ? std::vector{*death} : std::vector<finding>();
    });
  }
  findings.insert(findings.begin(), judge_driver(host, needs));
  return findings;
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
