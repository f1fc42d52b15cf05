#pragma once

#include <unistd.h>

#include <algorithm>
#include <string>
#include <vector>

#include <gpuguard/detail/driver/nvml_api.hpp>
#include <gpuguard/detail/process/identity.hpp>
#include <gpuguard/detail/system/cgroup.hpp>
#include <gpuguard/host/snapshot.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Calls `visit(pid, bytes)` for each. In a container the ids may be the host's, and some may be missing.
/// `bytes` is 0 where NVML cannot tell.
template <class Visit>
void for_each_process(const nvml_session::process_list& list, nvml::device gpu, Visit visit) {
  std::array<nvml::process, 256> all{};
  auto count = static_cast<unsigned>(all.size());
  if (list(gpu, &count, all.data()) != nvml::success) return;

  for (unsigned i = 0; i < count; ++i)
    visit(all[i].pid, all[i].memory == ~0ULL ? 0 : std::uint64_t{all[i].memory});
}

/// The MPS server holds an exclusive GPU on behalf of its clients, even while it has none.
inline bool is_mps_running() {
  const std::string pipes = setting("CUDA_MPS_PIPE_DIRECTORY");
  return ::access(cat(pipes.empty() ? "/tmp/nvidia-mps" : pipes, "/control").c_str(), F_OK) == 0;
}

/// Finds who else is on the GPU, whose memory and compute mode must have been read.
__attribute__((cold)) inline void probe_other_processes(const nvml_session& session, nvml::device handle,
                                                        device_snapshot& gpu) {
  if (!gpu.total_memory_bytes || !gpu.free_memory_bytes) return;
  // Under WSL2 the memory of each process is not known, and Windows pages out what others hold.
  const bool is_wsl = ::access("/dev/dxg", F_OK) == 0;
  const std::uint64_t used = *gpu.total_memory_bytes - *gpu.free_memory_bytes;
  gpu.others_memory_bytes = 0;
  if (is_wsl || (used <= *gpu.total_memory_bytes / 2 && gpu.compute_mode != nvml::compute_exclusive)) return;

  bool has_mps = false;
  for_each_process(session.mps_processes, handle, [&](unsigned, std::uint64_t) { has_mps = true; });
  std::uint64_t excused = 0;
  for_each_process(session.graphics_processes, handle,
                   [&](unsigned, std::uint64_t bytes) { excused += bytes; });
  std::uint64_t listed = 0;
  std::uint64_t largest = 0;
  bool has_found_self = false;
  for_each_process(session.compute_processes, handle, [&](unsigned pid, std::uint64_t bytes) {
    const std::string facts = read_system_file(cat("/proc/", pid, "/status"));
    const std::string name = word_after(facts, "Name");
    const bool is_self = pid == static_cast<unsigned>(::getpid());
    const bool is_fellow_rank =
        job_rank() && number_after(facts, "PPid") == static_cast<unsigned>(::getppid());
    has_found_self = has_found_self || is_self;
    gpu.in_use = gpu.in_use || is_self;
    has_mps = has_mps || starts_with(name, "nvidia-cuda-mps");
    if (is_self || is_fellow_rank) {
      excused += bytes != 0 ? bytes : used;
      return;
    }
    listed += bytes;
    largest = std::max(largest, bytes);
    gpu.other_processes.push_back(
        cat("process ", pid, name.empty() ? "" : " ", name, " (", bytes_text(bytes), ")"));
  });
  if (has_mps || (gpu.compute_mode == nvml::compute_exclusive && is_mps_running()))
    return gpu.other_processes.clear();
  if (gpu.in_use && !has_found_self) {
    // This process is there under another id, and may be the largest.
    gpu.others_memory_bytes = listed - largest;
    if (listed - largest <= *gpu.total_memory_bytes / 2) gpu.others_memory_bytes.reset();
  } else {
    // On NVLink-C2C, what no process holds is Linux's cache.
    gpu.others_memory_bytes = gpu.pcie.bypassed ? listed : used - std::min(used, excused);
  }
}

GPUGUARD_DETAIL_END_INTERNAL
