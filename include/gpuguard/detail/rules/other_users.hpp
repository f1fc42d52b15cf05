#pragma once

#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/rules/each_gpu.hpp>
#include <gpuguard/detail/rules/samples.hpp>

// Whether other programs keep a job from its GPU.

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline std::string other_processes_text(const device_snapshot& gpu) {
  return gpu.other_processes.empty() ? "they cannot be seen from here, and may be in another container"
                                     : "they are " + join(gpu.other_processes);
}

/// Why a new process can get no context on the GPU, if it cannot.
inline std::optional<finding> diagnose_compute_mode(const device_snapshot& gpu) {
  if (gpu.in_use) return std::nullopt;
  if (gpu.compute_mode == nvml::compute_prohibited) {
    return verdict(status::fail, "its compute mode is Prohibited, so no process may use it", {},
                   "use another GPU, or run `sudo nvidia-smi -c DEFAULT`");
  }
  if (gpu.compute_mode != nvml::compute_exclusive || gpu.other_processes.empty()) return std::nullopt;
  return verdict(
      status::fail, "its compute mode is exclusive, and another process holds it",
      "it is held by " + join(gpu.other_processes),
      "use another GPU, stop the process that `nvidia-smi` lists, or run `sudo nvidia-smi -c DEFAULT`");
}

/// Older snapshots do not say whose the memory is. On an idle card, it is unlikely to be a starting job's.
inline std::uint64_t memory_of_others(const device_snapshot& gpu) {
  if (gpu.others_memory_bytes) return *gpu.others_memory_bytes;
  const bool is_left_over =
      !gpu.samples.empty() && is_idle(gpu.samples.back()) && !gpu.pcie.bypassed && !gpu.in_use;
  if (!is_left_over || !gpu.free_memory_bytes || gpu.total_memory_bytes < gpu.free_memory_bytes) return 0;
  return *gpu.total_memory_bytes - *gpu.free_memory_bytes;
}

inline std::vector<finding> judge_other_users(const snapshot& host, const requirements& needs) {
  // A rank that has yet to pick its GPU would be judged by rank 0's.
  if (host.devices.empty() || (host.rank && !are_gpus_settled(host, needs))) return {};
  // CUDA passes over a closed GPU, unless the application names it.
  bool has_a_way_out = !are_gpus_settled(host, needs);
  for (const device_snapshot& gpu : host.devices) {
    has_a_way_out = has_a_way_out || (needs.devices.empty() && !diagnose_compute_mode(gpu));
  }
  return for_each_gpu(host, [&](const device_snapshot& gpu) -> std::vector<finding> {
    if (std::optional<finding> closed = diagnose_compute_mode(gpu)) {
      if (has_a_way_out) closed->status = status::warn;
      return {*closed};
    }
    const std::uint64_t held = memory_of_others(gpu);
    if (gpu.total_memory_bytes && held > *gpu.total_memory_bytes / 2) {
      return {verdict(
          status::warn,
          cat("other processes hold ", bytes_text(held), " of its ", bytes_text(*gpu.total_memory_bytes)),
          other_processes_text(gpu),
          "use another GPU, or stop what `nvidia-smi` lists on it; `sudo fuser -v /dev/nvidia*` also "
          "finds what a dead job left behind")};
    }
    if (!gpu.others_memory_bytes) return {};
    return {verdict(status::pass, "no other process holds much of it")};
  });
}

GPUGUARD_DETAIL_END_INTERNAL
