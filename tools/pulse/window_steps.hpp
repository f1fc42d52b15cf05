// What the pulse learns from a window.

#pragma once

#include <chrono>
#include <optional>
#include <string>

#include <gpuguard/recording.hpp>

#include "pulse/step_counter.hpp"

namespace pulse {

struct window_steps {
  pulse::beat beat;
  /// They hold the beat that was known, and the profile is of one step by that.
  bool are_as_known = false;
  /// Nothing says that they are only validation, or a part of a step.
  bool are_whole = false;
  gpuguard::step_profile profile;
  /// What recording has added to that.
  std::chrono::nanoseconds own_cost{0};
  /// The first warning that is not of the other ranks.
  std::string warning;
  /// It is set if they grow within the window.
  std::optional<gpuguard::recorded_slowdown> growth;
};

/// Nothing if the window has fewer than two steps.
std::optional<window_steps> read_steps(const gpuguard::recording& window, const beat& known);

}  // namespace pulse
