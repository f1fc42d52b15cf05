#pragma once

#include <chrono>
#include <optional>

#include "report/analysed_run.hpp"

namespace reporting {

/// How quickly a host gets through its launches while nothing holds it up.
struct host_pace {
  /// Within the driver, whose code a change to the program leaves alone.
  std::chrono::nanoseconds in_launch{0};
  /// This time is spent in the program and its framework.
  std::chrono::nanoseconds between_launches{0};
  double calls_in_a_step = 0;
};

/// Empty if the steps have too few launches to tell.
std::optional<host_pace> pace_of(const analysed_run& analysed);

/// How many times as long the later host takes for the same calls; empty unless both times have clearly
/// moved, and by a like factor. A change to the program moves mostly the second.
std::optional<double> host_slowness(const host_pace& before, const host_pace& after);

}  // namespace reporting
