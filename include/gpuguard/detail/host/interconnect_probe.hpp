#pragma once

#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <array>

#include <string>

#include <gpuguard/detail/process/identity.hpp>
#include <gpuguard/detail/system/cgroup.hpp>
#include <gpuguard/host/snapshot.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The environment outranks the user's file, and that the host's.
__attribute__((cold)) inline std::vector<std::string> probe_nccl_switches(const std::string& root) {
  const std::string named = setting("NCCL_CONF_FILE");
  const std::array<std::string, 2> files{named.empty() ? setting("HOME") + "/.nccl.conf" : named,
                                         root + "/etc/nccl.conf"};
  std::array<std::string, 2> tables;
  for (std::size_t i = 0; i < files.size(); ++i)
    tables[i] = replace_all(read_system_file(files[i]), "=", " ");
  std::vector<std::string> switches;
  for (const char* name :
       {"NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE", "NCCL_IB_DISABLE", "NCCL_CHECK_POINTERS"}) {
    std::string value = setting(name);
    std::string place = "the environment";
    for (std::size_t i = 0; i < files.size() && value.empty(); ++i) {
      value = word_after(tables[i], name);
      place = files[i];
    }
    if (parse_integer<int>(trim(value)).value_or(0) != 0) switches.push_back(cat(name, " in ", place));
  }
  return switches;
}

/// `root` stands for "/".
__attribute__((cold)) inline interconnect_snapshot probe_interconnect(const std::string& root = "") {
  interconnect_snapshot state;
  state.ranks = job_size();
  if (struct statvfs shared{}; ::statvfs((root + "/dev/shm").c_str(), &shared) == 0 && shared.f_blocks > 0) {
    state.free_shared_memory_bytes = shared.f_bavail * shared.f_frsize;
  }
  // A container sees the host's adapters in /sys even where it may not use them.
  constexpr int most_adapters = 64;
  const bool has_directory = ::access((root + "/dev/infiniband").c_str(), F_OK) == 0;
  for (int i = 0; has_directory && i < most_adapters && !state.rdma_device; ++i) {
    state.rdma_device = ::access(cat(root, "/dev/infiniband/uverbs", i).c_str(), F_OK) == 0;
  }
  constexpr std::uint64_t may_lock_any = 1U << 14U;
  const auto capabilities =
      parse_integer<std::uint64_t>(word_after(read_system_file(root + "/proc/self/status"), "CapEff"), 16);
  if (rlimit limit{}; ::getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY &&
                      (capabilities.value_or(0) & may_lock_any) == 0) {
    state.lockable_bytes = limit.rlim_cur;
  }
  state.nccl_switches = probe_nccl_switches(root);
  return state;
}

GPUGUARD_DETAIL_END_INTERNAL
