#pragma once

// One step, laid out in lanes for a picture. Its size is bounded, whatever the step holds.

#include <cstddef>
#include <string>
#include <vector>

#include "report/analysed_run.hpp"

namespace reporting {

struct timeline_bar {
  /// Counted from the step's start.
  gpuguard::time_span time;
  std::string name;
  /// "compute", "communication", "copy", "blamed", "wait", "call", "range", or a phase.
  const char* style;
  /// Above 1, it stands for several short ones, and has the name of the longest.
  std::size_t count = 1;
};

struct timeline_lane {
  std::string label;
  std::vector<timeline_bar> bars;
};

/// The place of the step in which an instant is typically spent: half of all the time goes to longer ones.
/// Unlike the median step, it shows a stall that only some steps have. There must be steps.
std::size_t typical_step(const analysed_run& analysed);

std::vector<timeline_lane> lanes_of(const analysed_run& analysed, gpuguard::time_span step);

}  // namespace reporting
