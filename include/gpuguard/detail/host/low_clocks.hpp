#pragma once

#include <gpuguard/detail/facts/nvml_codes.hpp>
#include <gpuguard/host/snapshot.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Below this, a card is not slowing itself down for heat, whatever it flags.
inline constexpr int warm_c = 60;

/// Whether a busy card runs far too slowly with no slowdown that explains it, as after a fault in its power
/// controller. The power cap alone can halve a small card's clock, so there it takes more.
inline bool is_slow_without_reason(const device_sample& sample, const device_snapshot& gpu) {
  std::uint64_t reasons = sample.clock_event_reasons.value_or(0);
  // A laptop's firmware sets the thermal bit for its power limits too.
  if (sample.temperature_c && *sample.temperature_c < warm_c) reasons &= ~nvml::software_thermal;
  if (!sample.sm_clock_mhz || sample.utilization_percent < busy_percent ||
      (reasons & (nvml::any_slowdown | nvml::gpu_idle)) != 0) {
    return false;
  }
  const bool by_default = gpu.default_sm_clock_mhz && (reasons & nvml::power_cap) == 0;
  return *sample.sm_clock_mhz <
         (by_default ? *gpu.default_sm_clock_mhz / 2 : gpu.max_sm_clock_mhz.value_or(0) / 4);
}

GPUGUARD_DETAIL_END_INTERNAL
