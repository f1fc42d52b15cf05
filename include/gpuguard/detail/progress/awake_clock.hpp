#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Counts only the time in which the process runs, so that one which was suspended does not seem to have
/// hung.
class awake_clock {
 public:
  static constexpr std::chrono::milliseconds tick{200};

  /// Call it about once a `tick`.
  void advance() {
    const auto now = std::chrono::steady_clock::now();
    awake_ += std::min<std::chrono::nanoseconds>(now - std::exchange(advanced_, now), 3 * tick);
  }

  [[nodiscard]] std::chrono::milliseconds now() const {
    return std::chrono::duration_cast<std::chrono::milliseconds>(awake_);
  }

 private:
  std::chrono::steady_clock::time_point advanced_ = std::chrono::steady_clock::now();
  std::chrono::nanoseconds awake_{0};
};

GPUGUARD_DETAIL_END_INTERNAL
