#pragma once

#include <string>

#include <gpuguard/detail/process/identity.hpp>
#include <gpuguard/detail/system/cgroup.hpp>
#include <gpuguard/detail/text/cpu_list.hpp>
#include <gpuguard/host/snapshot.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline bool is_any_set(std::initializer_list<const char*> variables) {
  for (const char* name : variables) {
    const std::string value = lower_case(setting(name));
    if (!value.empty() && value != "false" && value != "none" && value != "disabled") return true;
  }
  return false;
}

/// `root` stands for "/".
__attribute__((cold)) inline cpu_snapshot probe_cpu(const std::string& root = "") {
  cpu_snapshot cpu;
  cpu.allowed = word_after(read_system_file(root + "/proc/self/status"), "Cpus_allowed_list");
  for (const std::string& group : cgroup_directories("cpuset", root)) {
    if (cpu.available.empty()) cpu.available = read_system_value(group + "/cpuset.cpus.effective");
    if (cpu.available.empty()) cpu.available = read_system_value(group + "/cpuset.effective_cpus");
  }
  const std::string cpus = root + "/sys/devices/system/cpu/";
  if (cpu.available.empty()) cpu.available = read_system_value(cpus + "online");
  const std::string first = cpu.allowed.substr(0, cpu.allowed.find_first_of(",-"));
  const std::string core = read_system_value(cat(cpus, "cpu", first, "/topology/thread_siblings_list"));
  if (!core.empty()) {
    // Two CPUs are one core only if they are siblings.
    const bool is_within_core = count_cpus(cat(core, ",", cpu.allowed)) == count_cpus(core);
    cpu.threads_per_core =
        is_within_core || count_cpus(cpu.allowed) > count_cpus(core) ? count_cpus(core) : 1;
  }
  cpu.quota_cpus = cpu_quota(root);
  cpu.local_ranks = ranks_on_this_host();
  const std::optional<int> threads =
      first_number_in({"OMP_THREAD_LIMIT", "OMP_NUM_THREADS", "MKL_NUM_THREADS"});
  cpu.threads_capped = threads && *threads <= 4 * std::max(cpu.quota_cpus.value_or(*threads), 1.0);
  cpu.bound_by_openmp = is_any_set({"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"});
  return cpu;
}

/// Empty where the kernel does not know, as in most virtual machines.
inline std::string cpus_near(const std::string& pci_bus_id, const std::string& root = "") {
  const std::string node = read_pci_value(pci_bus_id, "numa_node", root);
  return read_system_value(cat(root, "/sys/devices/system/node/node", node, "/cpulist"));
}

GPUGUARD_DETAIL_END_INTERNAL
