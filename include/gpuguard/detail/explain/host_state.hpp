// The state of the GPU and the CPU in the time that was judged.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include <gpuguard/explain.hpp>

#include <gpuguard/detail/checks/readings.hpp>
#include <gpuguard/detail/explain/timeline.hpp>

// Processes take turns on a GPU, in slices of a millisecond or more. A short kernel that another's slice
// falls into lasts that much longer than it does in other steps, and its neighbours do not.

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The steps that run the most common set of work, as places in `timeline::work`.
inline std::vector<std::pair<std::size_t, std::size_t>> like_steps(const timeline& line,
                                                                   const std::vector<time_span>& steps) {
  std::map<std::uint64_t, std::vector<std::pair<std::size_t, std::size_t>>> by_names;
  for (const time_span& step : steps) {
    const std::pair places(line.work_before(step.start), line.work_before(step.end));
    std::uint64_t names = 0;
    for (std::size_t i = places.first; i < places.second; ++i) names += hash_of(line.work[i].name);
    by_names[names].push_back(places);
  }
  const auto most = std::max_element(by_names.begin(), by_names.end(), [](const auto& a, const auto& b) {
    return a.second.size() < b.second.size();
  });
  return most != by_names.end() ? most->second : decltype(most->second)();
}

/// Each piece of work gets the median length of its counterparts in like steps. Work outside those steps gets
/// none.
inline std::vector<std::optional<nanoseconds>> usual_lengths(const timeline& line,
                                                             const std::vector<time_span>& steps) {
  std::map<std::pair<text_id, std::size_t>, std::vector<std::size_t>> counterparts;
  for (const auto& [first, last] : like_steps(line, steps)) {
    std::map<text_id, std::size_t> seen;
    for (std::size_t i = first; i < last; ++i)
      counterparts[{line.work[i].name, seen[line.work[i].name]++}].push_back(i);
  }
  std::vector<std::optional<nanoseconds>> usual(line.work.size());
  for (const auto& entry : counterparts) {
    std::vector<nanoseconds> lengths;
    lengths.reserve(entry.second.size());
    for (const std::size_t i : entry.second) lengths.push_back(line.work[i].time.length());
    if (lengths.size() < 3) continue;
    const nanoseconds median = quantile(std::move(lengths), 0.5);
    for (const std::size_t i : entry.second) usual[i] = median;
  }
  return usual;
}

/// The share of the GPU's time that went to other processes; nothing if too few short kernels can be
/// compared.
inline std::optional<double> share_of_other_processes(const timeline& line,
                                                      const std::vector<time_span>& steps) {
  using namespace std::chrono_literals;
  const std::vector<std::optional<nanoseconds>> usual = usual_lengths(line, steps);
  const auto excess = [&](std::size_t i) { return line.work[i].time.length() - usual[i].value_or(0ns); };
  // With a larger input, the neighbours are slower too.
  const auto is_as_usual = [&](std::size_t i) { return usual[i] && excess(i) < *usual[i] + 10us; };
  nanoseconds own{0};
  nanoseconds taken{0};
  int slices = 0;
  nanoseconds busy_until = nanoseconds::min();
  for (std::size_t i = 1; i + 1 < line.work.size(); ++i) {
    const timed_work& each = line.work[i];
    busy_until = std::max(busy_until, line.work[i - 1].time.end);
    // Beside work of its own process, a kernel may be waiting for that.
    const bool runs_alone = busy_until <= each.time.start && each.time.end <= line.work[i + 1].time.start;
    if (!runs_alone || each.kind != work_kind::kernel || each.is(kernel_kind::collective) || !usual[i] ||
        *usual[i] > 400us)
      continue;
    own += *usual[i];
    if (excess(i) < 1ms || !is_as_usual(i - 1) || !is_as_usual(i + 1)) continue;
    taken += excess(i);
    ++slices;
  }
  constexpr int more_than_a_hiccup = 5;
  if (slices >= more_than_a_hiccup) return share_of(taken, taken + own);
  return own >= 20ms ? std::optional(0.0) : std::nullopt;
}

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
