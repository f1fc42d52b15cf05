#pragma once

// The host's state during the recording.

#include <algorithm>
#include <optional>
#include <string>

#include <gpuguard/detail/step_rules/wording.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Kernels take longer in proportion as the clock is held down.
[[nodiscard]] inline std::optional<loss> judge_throttled(const step_facts& facts) {
  if (!facts.host.slowed) return std::nullopt;
  if (facts.host.slowest == nullptr) return loss{};
  const device_snapshot& gpu = *facts.line.card();
  const device_sample& sample = *facts.host.slowest;
  const auto found = [&](const char* cause, const char* fix) {
    const double share = *facts.host.slowed * (1 - facts.host.taken_by_others.value_or(0));
    return loss{scaled(facts.per_step(facts.judged.overlap(facts.computing)), share),
                cat(cause, " holds the GPU's clock down"),
                cat("the SM clock fell to ", *sample.sm_clock_mhz, " of ",
                    gpu.default_sm_clock_mhz.value_or(gpu.max_sm_clock_mhz.value_or(0)), " MHz",
                    sample.temperature_c ? cat(", at ", *sample.temperature_c, " C") : ""),
                fix};
  };
  if (is_slowed_by_heat(sample, gpu))
    return found("heat", "check the fans and the airflow, or move the job to another card");
  if (shows(sample, nvml::any_slowdown))
    return found("a power brake", "check the power cables and supplies, or move the job to another host");
  if (shows(sample, nvml::power_cap))
    return found("a lowered power limit", "unless that is meant, raise it with `sudo nvidia-smi -pl`");
  return found("a clock setting",
               "unless that is meant, run `sudo nvidia-smi -rgc` and `sudo nvidia-smi -rac`");
}

/// Processes take turns on a GPU, so ours waits for the others' share whenever it has work.
[[nodiscard]] inline std::optional<loss> judge_shared_gpu(const step_facts& facts) {
  if (!facts.host.taken_by_others) return std::nullopt;
  nanoseconds with_work = facts.judged.overlap(facts.computing);
  for (const idle_gap& gap : facts.gaps) with_work += facts.judged.overlap({gap.host_late.end, gap.time.end});
  return loss{scaled(facts.per_step(with_work), *facts.host.taken_by_others),
              "another process uses the same GPU",
              cat("short kernels are interrupted for a millisecond or more, which takes ",
                  percent_text(*facts.host.taken_by_others), " of the GPU's time"),
              "find it with nvidia-smi, and give each job a GPU of its own with CUDA_VISIBLE_DEVICES"};
}

/// A host that is ready to launch but has no core to run on is late through no fault of the program.
[[nodiscard]] inline std::optional<loss> judge_cpu_starved(const step_facts& facts) {
  if (!facts.host.waiting_for_core) return std::nullopt;
  if (10 * facts.host.over_quota > *facts.host.waiting_for_core) {
    return loss{
        facts.starved(), "the job runs into its CPU quota",
        cat("the control group held its threads back for about ",
            percent_text(std::max(facts.host.over_quota, *facts.host.waiting_for_core)), " of the time"),
        "raise the container's or the job's CPU limit, or run fewer workers and set OMP_NUM_THREADS "
        "to fit it"};
  }
  return loss{
      facts.starved(), "the threads that launch work have to wait for a core",
      cat("they were ready but not running for ", percent_text(*facts.host.waiting_for_core), " of the time"),
      "give the job more cores (taskset, --cpus-per-task, mpirun --bind-to none), or run fewer workers and "
      "other jobs beside it"};
}

GPUGUARD_DETAIL_END_INTERNAL
