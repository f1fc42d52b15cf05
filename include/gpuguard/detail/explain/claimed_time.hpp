#pragma once

// Two causes bring symptoms with them: gaps, waits, allocations, tiny kernels. They claim their time first,
// and the other rules judge what is left.

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include <gpuguard/detail/explain/idle_gaps.hpp>
#include <gpuguard/detail/explain/new_code.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Tuning, and the idle time of compiling. A framework's own compiler shows only as a gap that ends with a
/// load.
inline span_set time_on_new_code(const timeline& line, const std::vector<idle_gap>& gaps,
                                 const new_code& fresh, const std::vector<time_span>& steps) {
  using namespace std::chrono_literals;
  std::vector<time_span> compiling_steps;
  for (const time_span& step : steps) {
    if (fresh.shows_in(step)) compiling_steps.push_back(step);
  }
  const span_set suspect(std::move(compiling_steps));
  std::vector<time_span> claimed = fresh.tuning.spans();
  for (const idle_gap& gap : gaps) {
    // A compiler launches a few kernels of its own between its long silences.
    const bool is_silence = gap.time.length() > 50ms && line.work[gap.next].kind != work_kind::upload &&
                            suspect.holds(gap.time.start);
    if (is_silence || fresh.shows_in(gap.time)) claimed.push_back(gap.time);
  }
  return span_set(std::move(claimed));
}

/// Convolutions done by hand, a sample at a time: an unfolding kernel right beside a matrix product.
inline span_set time_on_unfolded_convolutions(const timeline& line) {
  std::vector<time_span> claimed;
  for (std::size_t i = 1; i + 1 < line.work.size(); ++i) {
    if (line.work[i].role != kernel_kind::unfold) continue;
    // A product may come with a kernel or two of its own.
    const std::size_t end = std::min(i + 4, line.work.size());
    for (std::size_t next = i + 1; next < end; ++next) {
      if (line.work[next].role != kernel_kind::unfold) continue;
      const auto first = line.work.begin() + static_cast<std::ptrdiff_t>(i);
      if (std::any_of(first, first + static_cast<std::ptrdiff_t>(next - i),
                      [](const timed_work& each) { return is_matrix(each.role); })) {
        claimed.push_back({line.work[i].time.start, line.work[next].time.end});
      }
      break;
    }
  }
  return span_set(std::move(claimed));
}

GPUGUARD_DETAIL_END_INTERNAL
