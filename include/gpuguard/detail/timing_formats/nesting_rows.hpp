#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <vector>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Viewers need the spans of a row to nest, and Perfetto drops one that does not. Those that cannot, as when
/// two threads time one stream or a kernel starts before the last has ended, get further rows.
class nesting_rows {
 public:
  /// Spans must come by start, the longer first. Returns the row, having trimmed overlaps up to `rounding`.
  __attribute__((cold)) std::size_t place(std::chrono::nanoseconds& start, std::chrono::nanoseconds& length,
                                          std::chrono::nanoseconds rounding = {}) {
    for (std::size_t row = 0;; ++row) {
      if (row == rows_.size()) rows_.push_back({start, {}});
      auto& [last_start, ends] = rows_[row];
      std::size_t open = ends.size();
      // Where trimming has put off the start of its parent, it must follow.
      std::chrono::nanoseconds from = std::max(start, last_start);
      std::chrono::nanoseconds end = start + length;
      for (; open > 0 && ends[open - 1] <= start + rounding; --open) from = std::max(from, ends[open - 1]);
      if (open > 0 && end > ends[open - 1] + rounding) continue;
      end = std::max(from, open == 0 ? end : std::min(end, ends[open - 1]));
      while (ends.size() > open) ends.pop_back();
      ends.push_back(end);
      start = last_start = from;
      length = end - from;
      return row;
    }
  }

 private:
  struct row_state {
    std::chrono::nanoseconds last_start;
    std::vector<std::chrono::nanoseconds> open_ends;
  };

  std::vector<row_state> rows_;
};

GPUGUARD_DETAIL_END_INTERNAL
