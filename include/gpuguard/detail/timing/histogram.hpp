#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <map>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Counts durations in 32 steps to each doubling, so any quantile is within 1.6%, in at most 15 KiB.
class histogram {
 public:
  void add(std::chrono::nanoseconds duration) {
    const auto value = static_cast<std::uint64_t>(std::max<std::int64_t>(duration.count(), 0));
    const int row = value < steps ? 0 : 64 - __builtin_clzll(value) - step_bits;
    ++rows_[row][row == 0 ? value : (value >> (row - 1)) - steps];
    ++count_;
  }

  void merge(const histogram& other) {
    for (const auto& [row, counts] : other.rows_) {
      auto& own = rows_[row];
      for (std::size_t step = 0; step < steps; ++step) own[step] += counts[step];
    }
    count_ += other.count_;
  }

  [[nodiscard]] std::uint64_t count() const { return count_; }

  /// The middle of the step that holds the nearest-rank quantile.
  [[nodiscard]] std::chrono::nanoseconds quantile(double share) const {
    auto rank = static_cast<std::uint64_t>(std::max(1.0, std::ceil(share * static_cast<double>(count_))));
    for (const auto& [row, counts] : rows_) {
      for (std::uint64_t step = 0; step < steps; ++step) {
        if (rank > counts[step]) {
          rank -= counts[step];
          continue;
        }
        const std::uint64_t width = row == 0 ? 1 : std::uint64_t{1} << (row - 1);
        return std::chrono::nanoseconds(row == 0 ? step : (steps + step) * width + width / 2);
      }
    }
    return {};
  }

 private:
  static constexpr int step_bits = 5;
  static constexpr std::uint64_t steps = 1U << step_bits;

  std::map<int, std::array<std::uint64_t, steps>> rows_;
  std::uint64_t count_ = 0;
};

GPUGUARD_DETAIL_END_INTERNAL
