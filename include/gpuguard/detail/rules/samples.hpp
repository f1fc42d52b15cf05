#pragma once

#include <string>

#include <gpuguard/detail/facts/nvml_codes.hpp>
#include <gpuguard/detail/holds_any.hpp>
#include <gpuguard/detail/rules/describe.hpp>

// Questions that the thermal and power rules both ask of a GPU's samples.

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline bool shows(const device_sample& sample, std::uint64_t reasons) {
  return (sample.clock_event_reasons.value_or(0) & reasons) != 0;
}

template <class Condition>
bool ever(const device_snapshot& gpu, Condition holds_for) {
  return holds_any(gpu.samples, holds_for);
}

inline bool has_reasons(const device_snapshot& gpu) {
  return ever(gpu, [](const device_sample& sample) { return sample.clock_event_reasons.has_value(); });
}

/// Whether an unbroken run of samples meets the condition for long enough to be more than a blip.
template <class Condition>
__attribute__((cold)) bool lasts(const device_snapshot& gpu, Condition holds_for) {
  int run = 0;
  std::chrono::milliseconds since{0};
  for (const device_sample& sample : gpu.samples) {
    run = holds_for(sample) ? run + 1 : 0;
    if (run == 1) since = sample.at;
    if (run >= lasting_samples && sample.at - since >= lasting_time) return true;
  }
  return false;
}

inline bool is_idle(const device_sample& sample) {
  constexpr int drawing_a_desktop_percent = 10;
  return shows(sample, nvml::gpu_idle) ||
         sample.utilization_percent.value_or(100) < drawing_a_desktop_percent;
}

/// A slowdown that costs time. An idle laptop sets the software bit too, and loses nothing by it.
inline bool is_held_back(const device_sample& sample) {
  return shows(sample, nvml::any_slowdown) && !is_idle(sample);
}

inline bool is_near_slowdown(const device_sample& sample, const device_snapshot& gpu, std::int64_t degrees) {
  if (sample.thermal_margin_c) return *sample.thermal_margin_c <= degrees;
  return sample.temperature_c && gpu.slowdown_temperature_c &&
         *sample.temperature_c + degrees >= *gpu.slowdown_temperature_c;
}

/// Older drivers report heat only as a hardware slowdown.
inline bool is_slowed_by_heat(const device_sample& sample, const device_snapshot& gpu) {
  return shows(sample, nvml::any_thermal) ||
         (shows(sample, nvml::hardware_slowdown) && !shows(sample, nvml::power_brake) &&
          is_near_slowdown(sample, gpu, 0));
}

inline bool clock_is_below(const device_sample& sample, std::optional<int> reference_mhz, double share) {
  return sample.sm_clock_mhz && reference_mhz && *sample.sm_clock_mhz < share * *reference_mhz;
}

/// The last sample that shows any of `reasons`, or else the last of all, in words.
__attribute__((cold)) inline std::string sample_evidence(const device_snapshot& gpu, std::uint64_t reasons) {
  if (gpu.samples.empty()) return "";
  const auto matches = [reasons](const device_sample& each) { return shows(each, reasons); };
  const auto flagged = std::find_if(gpu.samples.rbegin(), gpu.samples.rend(), matches);
  const device_sample& sample = flagged != gpu.samples.rend() ? *flagged : gpu.samples.back();
  std::string text;
  if (sample.temperature_c) {
    text = cat(*sample.temperature_c, " C",
               gpu.slowdown_temperature_c ? cat(" (slowdown at ", *gpu.slowdown_temperature_c, " C)") : "");
  }
  if (sample.thermal_margin_c) append_item(text, cat(*sample.thermal_margin_c, " C to spare"));
  if (sample.sm_clock_mhz) {
    append_item(text, cat("SM clock ", *sample.sm_clock_mhz,
                          gpu.max_sm_clock_mhz ? cat(" of ", *gpu.max_sm_clock_mhz) : "", " MHz"));
  }
  if (sample.clock_event_reasons) {
    append_item(text, "clock event reasons 0x" + hex(*sample.clock_event_reasons, 4));
  }
  if (flagged != gpu.samples.rend()) {
    append_item(text, cat("in ", std::count_if(gpu.samples.begin(), gpu.samples.end(), matches), " of ",
                          counted(gpu.samples.size(), "sample"), " over ",
                          (gpu.samples.back().at - gpu.samples.front().at).count(), " ms"));
  }
  return text;
}

GPUGUARD_DETAIL_END_INTERNAL
