#pragma once

#include <vector>

#include <gpuguard/detail/holds_any.hpp>
#include <gpuguard/detail/rules/describe.hpp>
#include <gpuguard/detail/rules/each_gpu.hpp>
#include <gpuguard/detail/rules/other_users.hpp>
#include <gpuguard/detail/rules/verdict.hpp>
#include <gpuguard/preflight/requirements.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

__attribute__((cold)) inline finding judge_gpu_count(const snapshot& host, const requirements& needs) {
  const int listed = static_cast<int>(host.devices.size());
  if (!host.driver.visible_gpus && !host.driver.cuda_started) {
    return verdict(status::unknown, "the GPUs cannot be counted without starting CUDA");
  }
  const int visible = host.driver.visible_gpus.value_or(listed);
  const auto mask = variable(host, "CUDA_VISIBLE_DEVICES");
  const auto is_instance = [](const device_snapshot& gpu) {
    return starts_with(gpu.uuid, "MIG-") || contains(gpu.name, " MIG ");
  };
  // Where the mask names no more than CUDA offers, a GPU with MIG is another job's.
  const bool is_cut_by_mig =
      holds_any(host.devices, is_instance) ||
      (host.driver.mig_gpus > 0 && (!mask || static_cast<int>(split(*mask, ",").size()) > visible));
  const std::string evidence =
      cat("CUDA offers ", counted(static_cast<unsigned>(visible), "GPU"),
          mask ? " with CUDA_VISIBLE_DEVICES=" + *mask : "",
          is_cut_by_mig ? "; MIG is on, and a process that can see an instance gets no whole GPU" : "");
  const char* fix = is_cut_by_mig
                        ? "switch MIG off with `sudo nvidia-smi -mig 0`, or name only GPUs without MIG in "
                          "CUDA_VISIBLE_DEVICES, by the UUIDs that `nvidia-smi -L` shows"
                        : "ask the scheduler for more GPUs, or widen CUDA_VISIBLE_DEVICES";
  if (visible < needs.min_gpus) {
    return verdict(status::fail, cat("too few GPUs: ", needs.min_gpus, " required, ", visible, " found"),
                   evidence, fix);
  }
  for (const int ordinal : needs.devices) {
    if (ordinal < 0 || ordinal >= visible) {
      return verdict(status::fail, cat("there is no device ", ordinal), evidence,
                     cat("correct requirements::devices, or ", fix));
    }
  }
  return verdict(status::pass, "there are enough GPUs", evidence);
}

[[nodiscard]] __attribute__((cold)) inline finding judge_free_memory(const device_snapshot& gpu,
                                                                     std::uint64_t needed) {
  if (!gpu.free_memory_bytes) {
    return verdict(status::unknown, "free memory was not measured: " + nvml_error_text(gpu.nvml_error));
  }
  const std::string evidence =
      cat(bytes_text(*gpu.free_memory_bytes), " free",
          gpu.total_memory_bytes ? " of " + bytes_text(*gpu.total_memory_bytes) : "");
  if (*gpu.free_memory_bytes >= needed) return verdict(status::pass, "there is enough free memory", evidence);
  const bool too_small = gpu.total_memory_bytes && *gpu.total_memory_bytes < needed;
  if (gpu.pcie.bypassed && !too_small) {
    // Where the GPU's memory is a NUMA node, Linux keeps pages of its own there, and frees them on demand.
    return verdict(status::warn,
                   cat("there may be too little free memory: ", bytes_text(needed), " required"), evidence,
                   "if `nvidia-smi` lists no process on it, drop the host's page cache");
  }
  return verdict(status::fail, cat("too little free memory: ", bytes_text(needed), " required"), evidence,
                 too_small ? "use a larger GPU, or a smaller batch"
                           : "stop the processes that `nvidia-smi` lists on it, or use another GPU");
}

__attribute__((cold)) inline std::vector<finding> judge_resources(const snapshot& host,
                                                                  const requirements& needs) {
  std::vector<finding> findings;
  if (needs.min_free_memory_bytes > 0) {
    findings = for_each_gpu(host, [&](const device_snapshot& gpu) {
      return std::vector{judge_free_memory(gpu, needs.min_free_memory_bytes)};
    });
  }
  if (needs.min_gpus > 0 || !needs.devices.empty()) findings.push_back(judge_gpu_count(host, needs));
  for (finding& each : judge_other_users(host, needs)) findings.push_back(std::move(each));
  if (findings.empty()) {
    findings.push_back(verdict(status::skipped, "no number of GPUs or amount of memory was required"));
  }
  return findings;
}

GPUGUARD_DETAIL_END_INTERNAL
