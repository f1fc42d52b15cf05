#pragma once

#include <string>
#include <vector>

#include <gpuguard/detail/rules/each_gpu.hpp>
#include <gpuguard/detail/text/cpu_list.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Whether the process may run on no judged GPU's NUMA node. A cpuset without such CPUs counts too.
inline bool is_far_from_its_gpus(const snapshot& host, const requirements& needs) {
  for (const device_snapshot& gpu : host.devices) {
    if (count_cpus(gpu.near_cpus) == 0 || share_a_cpu(gpu.near_cpus, host.cpu.allowed)) return false;
  }
  return !host.devices.empty() && are_gpus_settled(host, needs);
}

/// A starved host slows a job, and never stops it: all of these only warn.
[[nodiscard]] __attribute__((cold)) inline std::vector<finding> judge_cpu(const snapshot& host,
                                                                          const requirements& needs) {
  const cpu_snapshot& cpu = host.cpu;
  const int allowed = count_cpus(cpu.allowed);
  if (allowed == 0) return {verdict(status::skipped, "the process's CPUs were not read")};
  const int threads = std::max(cpu.threads_per_core.value_or(1), 1);
  const int cores = count_cpus(cpu.available) / threads;
  const std::string evidence =
      cat("its affinity mask is ", cpu.allowed, cores > 0 ? ", of CPUs " + cpu.available : "");
  std::vector<finding> findings;
  // With about one core for each rank, the launcher had no more to give.
  if (allowed <= threads && cores >= 4 && cores / 2 >= cpu.local_ranks.value_or(1) && !cpu.bound_by_openmp) {
    findings.push_back(verdict(
        status::warn, cat("the process and its data loaders are pinned to one core of ", cores), evidence,
        "give it more: `mpirun --bind-to none`, `srun --cpus-per-task N --cpu-bind=none`, or a wider "
        "`taskset`"));
  }
  if (cpu.quota_cpus > 0 && allowed > 4 * *cpu.quota_cpus && allowed > 1 && !cpu.threads_capped) {
    findings.push_back(verdict(
        status::warn,
        cat("the process sees ", allowed, " CPUs, but has a quota of ", fixed(*cpu.quota_cpus, 2)),
        "thread pools size themselves by the CPUs that they see, use the quota up, and are then all stopped",
        cat("set OMP_NUM_THREADS=", fixed(std::max(std::floor(*cpu.quota_cpus), 1.0), 0),
            " and size the data loaders to match, or raise the container's CPU limit")));
  }
  if (!cpu.bound_by_openmp && is_far_from_its_gpus(host, needs)) {
    const device_snapshot& gpu = host.devices.front();
    findings.push_back(
        about(device_label(gpu),
              verdict(status::warn, "the process is shut out of the GPU's NUMA node, which slows its copies",
                      cat(evidence, "; the GPU is next to CPUs ", gpu.near_cpus),
                      cores == 0 || share_a_cpu(gpu.near_cpus, cpu.available)
                          ? cat("run it under `taskset -c ", gpu.near_cpus, "`")
                          : "ask for CPUs there: `--gres-flags=enforce-binding` in Slurm, `--cpuset-cpus` in "
                            "Docker, or Kubernetes' topology manager")));
  }
  if (findings.empty()) {
    findings.push_back(verdict(
        status::pass, "the process may use " + counted(static_cast<unsigned>(allowed), "CPU"), evidence));
  }
  return findings;
}

GPUGUARD_DETAIL_END_INTERNAL
