#pragma once

#include <sched.h>

#include <unistd.h>
#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>

#include <gpuguard/detail/system/cgroup.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct memory_room {
  std::uint64_t bytes = std::numeric_limits<std::uint64_t>::max();
  const char* limited_by = "the host";
};

/// How much more this process can touch before the OOM killer comes. Cache that can be reclaimed counts as
/// free.
__attribute__((cold)) inline memory_room host_memory_room(const std::string& root = "") {
  memory_room room;
  const std::string meminfo = read_system_file(root + "/proc/meminfo");
  if (const auto available_kib = number_after(meminfo, "MemAvailable")) room.bytes = *available_kib * 1024;

  for (const std::string& group : cgroup_directories("memory", root)) {
    auto limit = number_in_file(group + "/memory.max");
    const bool version_2 = limit.has_value();
    if (!version_2) limit = number_in_file(group + "/memory.limit_in_bytes");
    if (!limit) continue;
    const std::string statistics = read_system_file(group + "/memory.stat");
    std::uint64_t used =
        number_in_file(group + (version_2 ? "/memory.current" : "/memory.usage_in_bytes")).value_or(0);
    for (const char* cache : {"active_file", "inactive_file", "slab_reclaimable"}) {
      used -= std::min(used, number_after(statistics, cat(version_2 ? "" : "total_", cache)).value_or(0));
    }
    const std::uint64_t left = *limit - std::min(*limit, used);
    if (left < room.bytes) room = {left, "this process's cgroup"};
  }
  return room;
}

/// Why the process cannot touch `bytes` more; empty if it can.
inline std::string lack_of_host_memory(std::size_t bytes) {
  const memory_room room = host_memory_room();
  // Page tables and the driver's own bookkeeping need a little on top.
  return bytes + bytes / 100 > room.bytes
             ? cat(room.limited_by, " has only ", bytes_text(room.bytes), " available")
             : "";
}

/// The main thread's mask: the calling thread may be one that the application has bound to a single core.
/// It fails only on a machine with more CPUs than the mask holds.
inline bool read_process_affinity(cpu_set_t& mask) {
  return sched_getaffinity(::getpid(), sizeof mask, &mask) == 0;
}

/// How many threads can really run at once: the affinity mask, cut to the cgroup's CPU quota.
inline unsigned usable_cpus(const std::string& root = "") {
  cpu_set_t mask;
  std::uint64_t cpus =
      read_process_affinity(mask) ? static_cast<std::uint64_t>(CPU_COUNT(&mask)) : CPU_SETSIZE;
  if (const auto quota = cpu_quota(root); quota && *quota < CPU_SETSIZE)
    cpus = std::min(cpus, static_cast<std::uint64_t>(*quota));
  return static_cast<unsigned>(std::max<std::uint64_t>(cpus, 1));
}

GPUGUARD_DETAIL_END_INTERNAL
