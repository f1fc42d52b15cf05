#pragma once

#include <gpuguard/detail/host/low_clocks.hpp>
#include <gpuguard/detail/rules/samples.hpp>
#include <gpuguard/detail/rules/verdict.hpp>
#include <gpuguard/detail/text/table.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline bool is_warm_and_slowed(const device_sample& sample, const device_snapshot& gpu) {
  return is_slowed_by_heat(sample, gpu) && sample.temperature_c >= warm_c;
}

/// The clock that a cool card is promised to hold. A GeForce's maximum is a quarter above that.
inline std::optional<int> rated_clock(const device_snapshot& gpu) {
  if (gpu.rated_sm_clock_mhz) return gpu.rated_sm_clock_mhz;
  if (gpu.max_sm_clock_mhz && contains(gpu.name, "GeForce")) return *gpu.max_sm_clock_mhz / 5 * 4;
  return gpu.max_sm_clock_mhz;
}

inline bool is_crippled_by_heat(const device_sample& sample, const device_snapshot& gpu) {
  constexpr int hot_when_idle_c = 10;
  constexpr double clocks_down = 0.8;
  constexpr double capped_clocks_down = 0.5;
  if (!is_warm_and_slowed(sample, gpu)) return false;
  // An idle card's clocks are low anyway, and laptops set the software bit at no great heat.
  if (is_idle(sample) && !shows(sample, nvml::hardware_thermal) &&
      !is_near_slowdown(sample, gpu, hot_when_idle_c)) {
    return false;
  }
  // The hardware's own slowdown at least halves the clocks, whether or not they can be read.
  if (!sample.sm_clock_mhz || !rated_clock(gpu)) return shows(sample, nvml::hardware_thermal);
  // At the power cap alone, a healthy card can run a third under it.
  const bool capped =
      shows(sample, nvml::power_cap) && !shows(sample, nvml::hardware_slowdown | nvml::hardware_thermal);
  return clock_is_below(sample, rated_clock(gpu), capped ? capped_clocks_down : clocks_down);
}

/// A hot card slows itself down; one sample can be a blip, so only a lasting slowdown fails.
[[nodiscard]] inline finding judge_thermal(const device_snapshot& gpu) {
  constexpr int close_to_slowdown_c = 5;
  constexpr const char* cool_it =
      "check the fans, dust and inlet temperature; a passively cooled card needs a server's forced airflow";

  const auto flagged = [&](const device_sample& sample) { return is_slowed_by_heat(sample, gpu); };
  const auto warm = [&](const device_sample& sample) { return is_warm_and_slowed(sample, gpu); };
  const auto crippled = [&](const device_sample& sample) { return is_crippled_by_heat(sample, gpu); };
  const auto close = [&](const device_sample& sample) {
    return is_near_slowdown(sample, gpu, close_to_slowdown_c);
  };

  const std::string evidence = sample_evidence(gpu, nvml::any_thermal);
  if (lasts(gpu, crippled)) {
    return verdict(status::fail, "the card is overheating, and thermal slowdown has cut its clocks", evidence,
                   cool_it);
  }
  if (lasts(gpu, warm)) {
    return verdict(status::warn, "the card is in thermal slowdown, with little loss of speed seen so far",
                   evidence, cool_it);
  }
  if (lasts(gpu, flagged)) {
    return verdict(status::warn, "the card reports thermal slowdown, but is not known to be hot", evidence,
                   "on a laptop, connect the charger and pick a performance profile; otherwise its memory or "
                   "board may be hot: see "
                   "`nvidia-smi -q -d TEMPERATURE`");
  }
  if (ever(gpu, flagged)) {
    return verdict(status::warn, "the card was briefly in thermal slowdown", evidence, cool_it);
  }
  if (ever(gpu, close)) {
    return verdict(status::warn, "the card is close to its slowdown temperature", evidence, cool_it);
  }
  if (!has_reasons(gpu)) {
    return verdict(status::unknown, "throttling was not measured: " + nvml_error_text(gpu.nvml_error),
                   evidence);
  }
  if (!gpu.load_error.empty()) {
    return verdict(status::unknown, "not throttled, but the load test could not run: " + gpu.load_error,
                   evidence,
                   gpu.failed_under_load ? ""
                                         : "the test needs 160 MiB of the GPU's memory, and a GPU that no "
                                           "other process holds exclusively");
  }
  if (gpu.load_time && ever(gpu, [](const device_sample& sample) { return !is_idle(sample); })) {
    return verdict(status::pass, cat("not throttled in ", duration_text(gpu.load_time), " of load"),
                   evidence);
  }
  return verdict(status::pass,
                 is_idle(gpu.samples.back()) ? "not throttled, but the card was idle: heat shows under load"
                                             : "not throttled",
                 evidence);
}

GPUGUARD_DETAIL_END_INTERNAL
