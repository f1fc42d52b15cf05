// The activities of a whole run: their names, and what an account has of each.

#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include <gpuguard/recording.hpp>

#include <gpuguard/detail/explain/spans.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct activity_names {
  run_activity activity;
  const char* key;
  const char* text;
};

inline constexpr std::array run_activities{
    activity_names{run_activity::start_up, "start_up", "start-up"},
    activity_names{run_activity::compiling, "compiling", "compiling"},
    activity_names{run_activity::steps, "steps", "steps"},
    activity_names{run_activity::validation, "validation", "validation"},
    activity_names{run_activity::checkpoints, "checkpoints", "checkpoints"},
    activity_names{run_activity::between_epochs, "between_epochs", "between epochs"},
    activity_names{run_activity::other, "other", "other"}};

inline const activity_names& names_of(run_activity activity) {
  return run_activities.at(static_cast<std::size_t>(activity));
}

inline nanoseconds time_in(const recorded_run& run, run_activity activity) {
  nanoseconds time{0};
  for (const run_part& each : run.parts) time += each.activity == activity ? each.time : nanoseconds(0);
  return time;
}

/// The line that has most of it; empty if none has a line.
inline run_part largest_part(const recorded_run& run, run_activity activity) {
  const auto found = std::find_if(run.parts.begin(), run.parts.end(), [activity](const run_part& each) {
    return each.activity == activity && !each.place.empty();
  });
  return found != run.parts.end() ? *found : run_part();
}

inline std::uint64_t times_of(const recorded_run& run, run_activity activity) {
  const auto place = static_cast<std::size_t>(activity);
  return place < run.times.size() ? run.times[place] : 0;
}

GPUGUARD_DETAIL_END_INTERNAL
