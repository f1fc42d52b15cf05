#pragma once

// Whether the steps of two runs hold the same work. The step finder may have taken a layer or a micro-batch
// for the step on one side, and a recording may hold another loop altogether.

#include <string>
#include <vector>

#include "report/analysed_run.hpp"

namespace reporting {

struct work_match {
  enum class kind {
    /// The steps correspond, though kernels may have come, gone or changed.
    like,
    /// One side's step holds the other's kernels several times over.
    multiple,
    unlike
  };

  work_match::kind kind = kind::like;
  /// How they differ, as a clause.
  std::string reason = {};
  /// Where one step is a multiple of the other, these cut each run into stretches of the same work.
  std::vector<gpuguard::time_span> before = {};
  std::vector<gpuguard::time_span> after = {};
};

/// Both runs must have steps.
work_match match_work(const analysed_run& before, const analysed_run& after);

}  // namespace reporting
