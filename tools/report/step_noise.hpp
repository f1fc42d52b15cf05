#pragma once

#include <optional>
#include <vector>

#include <gpuguard/recording.hpp>

namespace reporting {

/// From one run to the next a GPU's clock drifts by about this much, which no one run can show.
inline constexpr double least_noise = 0.01;

inline bool is_near(double one, double other, double factor) {
  return one < factor * other && other < factor * one;
}

enum class statistic { median, mean };

/// How one statistic of the steps' lengths has changed.
struct step_change {
  /// It is after, over before.
  double ratio = 1;
  /// How far the ratio could be from 1 by chance. Not known unless a run has two steps or more.
  std::optional<double> noise;

  /// Whether the steps are slower by more than both `share` and the noise.
  [[nodiscard]] bool exceeds(double share) const { return noise && ratio - 1 > share && ratio - 1 > *noise; }
};

/// Each run must have a step that takes some time.
step_change change_in(statistic which, const std::vector<gpuguard::time_span>& before,
                      const std::vector<gpuguard::time_span>& after);

}  // namespace reporting
