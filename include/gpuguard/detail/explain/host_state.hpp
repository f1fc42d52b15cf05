#pragma once

// The state of the GPU and the CPU in the time that was judged.

#include <algorithm>
#include <chrono>
#include <optional>
#include <vector>

#include <gpuguard/detail/explain/time_slices.hpp>
#include <gpuguard/detail/rules/samples.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Each is empty where there are no readings.
struct host_state {
  /// The share of its speed that the GPU lost to its clocks, and the sample that shows it best.
  std::optional<double> slowed;
  const device_sample* slowest = nullptr;
  /// The share of the GPU's time that other processes took.
  std::optional<double> taken_by_others;
  /// These two are shares of the time.
  std::optional<double> waiting_for_core;
  double over_quota = 0;
};

/// A busy card sits at its power cap, and that is normal unless somebody has lowered it.
inline bool is_throttled(const device_sample& sample, const device_snapshot& gpu) {
  const bool cap_is_lowered = gpu.power_limit_w && gpu.default_power_limit_w &&
                              *gpu.power_limit_w < 0.95 * *gpu.default_power_limit_w;
  const bool locked_low =
      shows(sample, nvml::clocks_setting) && clock_is_below(sample, gpu.default_sm_clock_mhz, 0.95);
  return !is_idle(sample) && (shows(sample, nvml::any_slowdown) || locked_low ||
                              (cap_is_lowered && shows(sample, nvml::power_cap)));
}

inline void read_clocks(const device_snapshot& gpu, time_span judged, host_state& state) {
  const int normal_mhz = gpu.default_sm_clock_mhz.value_or(gpu.max_sm_clock_mhz.value_or(0));
  double lost = 0;
  int count = 0;
  for (const device_sample& sample : gpu.samples) {
    if (sample.at < judged.start || sample.at > judged.end || !sample.clock_event_reasons ||
        !sample.sm_clock_mhz)
      continue;
    ++count;
    if (!is_throttled(sample, gpu) || normal_mhz <= 0) continue;
    lost += std::clamp(1 - static_cast<double>(*sample.sm_clock_mhz) / normal_mhz, 0.0, 1.0);
    if (state.slowest == nullptr || sample.sm_clock_mhz < state.slowest->sm_clock_mhz)
      state.slowest = &sample;
  }
  if (count > 0 && normal_mhz > 0) state.slowed = lost / count;
}

inline void read_cpu(const std::vector<cpu_sample>& samples, time_span judged, host_state& state) {
  const cpu_sample* first = nullptr;
  const cpu_sample* last = nullptr;
  for (const cpu_sample& sample : samples) {
    if (sample.at < judged.start || sample.at > judged.end) continue;
    last = &sample;
    if (first == nullptr) first = last;
  }
  if (first == last) return;
  state.waiting_for_core =
      std::clamp(share_of(last->waited_for_core - first->waited_for_core, last->at - first->at), 0.0, 1.0);
  state.over_quota =
      std::clamp(share_of(last->over_quota - first->over_quota, last->at - first->at), 0.0, 1.0);
}

inline host_state read_host_state(const timeline& line, const std::vector<time_span>& steps) {
  const time_span judged{steps.front().start, steps.back().end};
  host_state state;
  if (const device_snapshot* card = line.card()) read_clocks(*card, judged, state);
  state.taken_by_others = share_of_other_processes(line, steps);
  read_cpu(line.run.cpu, judged, state);
  return state;
}

GPUGUARD_DETAIL_END_INTERNAL
