#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <vector>

#include <gpuguard/detail/explain/timeline.hpp>
#include <gpuguard/detail/holds_any.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A stretch in which the GPU ran nothing.
struct idle_gap {
  time_span time;
  /// The place in `timeline::work` of the work that ended it.
  std::size_t next = 0;
  /// The first part of `time`, in which that work had not been launched. The rest it spent in the queue.
  time_span host_late;
};

/// What the GPU itself takes between two queued kernels.
inline constexpr nanoseconds kernel_turnaround{1500};

/// The GPU's clock is mapped onto the host's by interpolation, which can be this far off.
inline constexpr nanoseconds clock_error = std::chrono::microseconds(100);

inline time_span late_part(time_span gap, const timed_work& before, const timed_work& next, bool has_calls) {
  const time_span none{gap.start, gap.start};
  const bool is_short = gap.length() <= 3 * kernel_turnaround;
  if (next.launch == nullptr) return has_calls || is_short || next.call == before.call ? none : gap;
  if (next.launch == before.launch || (is_short && next.launch->time.end + 2 * kernel_turnaround < gap.start))
    return none;
  return {gap.start, std::clamp(next.launch->time.end + clock_error, gap.start, gap.end)};
}

inline std::vector<idle_gap> find_gaps(const timeline& line) {
  const bool has_calls = holds_any(line.work, [](const timed_work& each) { return each.launch != nullptr; });
  std::vector<idle_gap> gaps;
  const timed_work* last_to_end = &line.work.front();
  for (std::size_t i = 1; i < line.work.size(); ++i) {
    const timed_work& next = line.work[i];
    const time_span gap{last_to_end->time.end, next.time.start};
    if (gap.length().count() > 0) gaps.push_back({gap, i, late_part(gap, *last_to_end, next, has_calls)});
    if (next.time.end > last_to_end->time.end) last_to_end = &next;
  }
  return gaps;
}

GPUGUARD_DETAIL_END_INTERNAL
