#pragma once

#include <gpuguard/detail/host/low_clocks.hpp>
#include <gpuguard/detail/rules/samples.hpp>
#include <gpuguard/detail/rules/verdict.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Heat sets the hardware-slowdown bit too, and is the thermal rule's to report.
inline bool is_slowed_by_power(const device_sample& sample, const device_snapshot& gpu) {
  return shows(sample, nvml::power_brake) ||
         (shows(sample, nvml::hardware_slowdown) && !is_slowed_by_heat(sample, gpu));
}

/// A busy card sits at its power cap, and that is normal. A brake from outside the card is not.
[[nodiscard]] inline finding judge_power(const device_snapshot& gpu) {
  constexpr double far_under_default = 0.7;
  constexpr double far_under_maximum = 0.5;
  constexpr const char* check_supply =
      "check the power cables, the supplies and the chassis's event log (`ipmitool sel list`)";

  const auto braked = [](const device_sample& sample) { return shows(sample, nvml::power_brake); };
  const auto slowed = [&](const device_sample& sample) { return is_slowed_by_power(sample, gpu); };
  const auto locked_low = [&](const device_sample& sample) {
    const bool low = gpu.default_sm_clock_mhz
                         ? clock_is_below(sample, gpu.default_sm_clock_mhz, far_under_default)
                         : clock_is_below(sample, gpu.max_sm_clock_mhz, far_under_maximum);
    return shows(sample, nvml::clocks_setting) && !shows(sample, nvml::gpu_idle | nvml::any_slowdown) && low;
  };

  const std::string evidence = sample_evidence(gpu, nvml::power_brake | nvml::hardware_slowdown);
  if (lasts(gpu, braked)) {
    return verdict(status::fail, "the system is holding the card's power brake", evidence, check_supply);
  }
  if (lasts(gpu, slowed)) {
    return verdict(status::fail, "the card is in a lasting hardware slowdown", evidence, check_supply);
  }
  if (std::count_if(gpu.samples.begin(), gpu.samples.end(), slowed) >= lasting_samples) {
    return verdict(status::warn, "a power brake or hardware slowdown keeps coming back", evidence,
                   check_supply);
  }
  if (gpu.power_limit_w && gpu.default_power_limit_w &&
      *gpu.power_limit_w < far_under_default * *gpu.default_power_limit_w) {
    const std::string normal = fixed(*gpu.default_power_limit_w, 0);
    return verdict(status::warn, "the power limit is set far under its default",
                   cat(fixed(*gpu.power_limit_w, 0), " W, against a default of ", normal, " W"),
                   cat("unless that is meant, run `sudo nvidia-smi -pl ", normal, "`"));
  }
  if (ever(gpu, locked_low)) {
    return verdict(status::warn, "the clocks are locked far under their default", evidence,
                   "unless that is meant, run `sudo nvidia-smi -rgc` and `sudo nvidia-smi -rac`");
  }
  if (lasts(gpu, [&](const device_sample& sample) { return is_slow_without_reason(sample, gpu); })) {
    return verdict(
        status::warn, "the card is busy, but runs far under its normal clock",
        cat(evidence,
            gpu.default_sm_clock_mhz ? cat("; its default is ", *gpu.default_sm_clock_mhz, " MHz") : ""),
        "on a laptop, connect the charger; otherwise run `sudo nvidia-smi -rgc`, and if it stays slow, "
        "shut the host down and unplug it for a minute, which resets its power controller");
  }
  if (!has_reasons(gpu)) {
    return verdict(status::unknown, "slowdowns were not measured: " + nvml_error_text(gpu.nvml_error),
                   evidence);
  }
  return verdict(status::pass,
                 ever(gpu, slowed) ? "a hardware slowdown showed, but did not last"
                                   : "no power brake or hardware slowdown",
                 evidence);
}

GPUGUARD_DETAIL_END_INTERNAL
