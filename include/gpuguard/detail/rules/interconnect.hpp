#pragma once

#include <string>
#include <vector>

#include <gpuguard/detail/host/job_shape.hpp>
#include <gpuguard/detail/rules/each_gpu.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Never judged against the card's maximum: healthy cards leave links unused, and those without a bridge all.
inline bool lacks_nvlinks(const device_snapshot& gpu) {
  const peer_snapshot& peers = gpu.peers;
  const bool needs_no_bridge = peers.fabric_state > 0 || contains(gpu.name, "SXM");
  return peers.nvlinks && peers.nvlinks < peers.nvlinks_of_like_gpus &&
         (peers.nvlinks > 0 || needs_no_bridge);
}

__attribute__((cold)) inline finding judge_peers(const snapshot& host, const device_snapshot& gpu) {
  const peer_snapshot& peers = gpu.peers;
  constexpr const char* open_the_path =
      "switch off ACS in the firmware, and boot with `iommu=pt`; until then, set NCCL_P2P_DISABLE=1";
  if (!peers.copy_error.empty()) {
    return verdict(status::fail, "a direct copy to another GPU fails", peers.copy_error, open_the_path);
  }
  if (lacks_nvlinks(gpu)) {
    return verdict(status::warn,
                   cat("only ", *peers.nvlinks, " of its NVLinks are up, where a like GPU in this host has ",
                       *peers.nvlinks_of_like_gpus),
                   "see `nvidia-smi nvlink -s`",
                   "reset the GPU; if the links stay down, have it or its bridges reseated");
  }
  if (peers.fabric_state > 0 &&
      (peers.fabric_state != nvml::fabric_completed || peers.fabric_error > 0 || peers.fabric_degraded)) {
    return verdict(
        status::warn,
        peers.fabric_degraded ? "its NVLink fabric is degraded" : "it has not joined its NVLink fabric",
        cat("fabric state ", *peers.fabric_state, ", status ", peers.fabric_error.value_or(0),
            "; see `nvidia-smi -q`"),
        "read /var/log/fabricmanager.log, and restart nvidia-fabricmanager");
  }
  // A virtual machine needs ACS, and NVLink-C2C platforms their IOMMU.
  if (peers.pcie_peer && starts_with(peers.iommu, "DMA") && !gpu.in_virtual_machine && !gpu.pcie.bypassed &&
      nccl_switch(host, "NCCL_P2P_DISABLE").empty()) {
    return verdict(
        status::warn,
        "copies between GPUs pass through the IOMMU, which slows them and can hang an all-reduce",
        cat("its IOMMU group has the type ", peers.iommu, "; `gpuguard doctor --load 1` tries such a copy"),
        open_the_path);
  }
  return verdict(status::pass, "nothing is known to block its way to other GPUs");
}

/// Cloud images set these on purpose, so one counts only where what it switches off is there.
inline void judge_nccl_switches(const snapshot& host, std::vector<finding>& findings) {
  bool has_nvlink = false;
  bool has_peer = false;
  for (const device_snapshot& gpu : host.devices) {
    has_nvlink = has_nvlink || gpu.peers.nvlinks > 0;
    has_peer = has_peer || gpu.peers.pcie_peer;
  }
  const auto warn_if = [&](bool matters, const char* name, const char* effect) {
    const std::string setting = nccl_switch(host, name);
    if (!matters || setting.empty()) return;
    findings.push_back(
        verdict(status::warn, cat(name, effect), setting, "remove it, unless it works round a known fault"));
  };
  const std::optional<int> local_ranks = host.cpu.local_ranks;
  const bool has_direct_path = (has_nvlink || has_peer) && nccl_switch(host, "NCCL_P2P_DISABLE").empty();
  warn_if(has_nvlink, "NCCL_P2P_DISABLE", " keeps NCCL off this host's NVLink");
  warn_if(host.interconnect.rdma_device && local_ranks && host.interconnect.ranks > local_ranks,
          "NCCL_IB_DISABLE", " keeps NCCL off this host's RDMA network");
  warn_if(!has_direct_path && local_ranks.value_or(2) > 1, "NCCL_SHM_DISABLE",
          " makes this host's GPUs talk through the network");
  warn_if(true, "NCCL_CHECK_POINTERS", " slows every collective");
}

__attribute__((cold)) inline void judge_host_limits(const snapshot& host, std::vector<finding>& findings) {
  // Docker's default is 64 MiB, and NCCL takes about 10 MiB for each connection.
  constexpr std::uint64_t least_shared = std::uint64_t{128} << 20U;
  constexpr std::uint64_t least_lockable = std::uint64_t{1} << 30U;
  const interconnect_snapshot& limits = host.interconnect;
  const bool has_nccl = nccl_of(host) != nullptr;
  const std::optional<int> local_ranks = host.cpu.local_ranks;
  const bool shares_host = local_ranks != 1 || host.driver.visible_gpus > 1;
  const bool may_leave_host = !local_ranks || limits.ranks != local_ranks;
  if (has_nccl && shares_host && limits.free_shared_memory_bytes.value_or(least_shared) < least_shared &&
      nccl_switch(host, "NCCL_SHM_DISABLE").empty()) {
    findings.push_back(verdict(status::warn, "/dev/shm is too small for NCCL",
                               bytes_text(*limits.free_shared_memory_bytes) + " free",
                               "start the container with `--shm-size=1g` or more; in Kubernetes, mount an "
                               "emptyDir with `medium: Memory` there"));
  }
  if ((has_nccl || limits.ranks > 1 || host.files_read) && may_leave_host && limits.rdma_device &&
      limits.lockable_bytes.value_or(least_lockable) < least_lockable &&
      nccl_switch(host, "NCCL_IB_DISABLE").empty()) {
    findings.push_back(
        verdict(status::warn, "RDMA cannot register enough memory",
                "`ulimit -l` allows " + bytes_text(*limits.lockable_bytes),
                "set `ulimit -l unlimited`; start a container with `--ulimit memlock=-1`; under Slurm, set "
                "LimitMEMLOCK=infinity for slurmd and pass `--propagate=NONE`"));
  }
}

[[nodiscard]] inline std::vector<finding> judge_interconnect(const snapshot& host, const requirements&) {
  if (!may_use_several_gpus(host)) return {verdict(status::skipped, "the job has one GPU or none")};
  const auto judge_gpu = [&](const device_snapshot& gpu) { return std::vector{judge_peers(host, gpu)}; };
  std::vector<finding> findings =
      host.devices.empty() ? std::vector<finding>() : for_each_gpu(host, judge_gpu);
  judge_host_limits(host, findings);
  if (nccl_of(host) != nullptr || host.files_read) judge_nccl_switches(host, findings);
  if (findings.empty()) findings.push_back(verdict(status::skipped, "there is no working GPU to judge"));
  return findings;
}

GPUGUARD_DETAIL_END_INTERNAL
