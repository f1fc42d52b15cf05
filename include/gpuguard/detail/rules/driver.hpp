#pragma once

#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/rules/each_gpu.hpp>
#include <gpuguard/detail/rules/readings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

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

__attribute__((cold)) inline std::vector<finding> judge_driver_and_gpus(const snapshot& host,
                                                                        const requirements& needs) {
  std::vector<finding> findings{judge_driver(host, needs)};
  // Where NVML itself could not start for a lost GPU, nothing says which one it is.
  const bool is_one_lost = host.driver.nvml_error == nvml::gpu_is_lost;
  if (!host.devices.empty() && !is_one_lost) {
    const auto judge_gpu = [](const device_snapshot& gpu) {
      std::optional<finding> fault = diagnose_dead_gpu(gpu);
      if (!fault) fault = diagnose_recovery(gpu);
      return fault ? std::vector{*fault} : std::vector<finding>();
    };
    for (finding& fault : for_each_gpu(host, judge_gpu)) findings.push_back(std::move(fault));
  }
  if (host.driver.lost_gpus > 0 || is_one_lost) {
    findings.push_back(verdict(
        needs.all_devices || host.devices.empty() ? status::fail : status::warn,
        "this host has lost " + counted(static_cast<unsigned>(std::max(host.driver.lost_gpus, 1)), "GPU"),
        driver_evidence(host), revive_lost_gpu));
  }

  return findings;
}

GPUGUARD_DETAIL_END_INTERNAL
