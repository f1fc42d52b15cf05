#pragma once

#include "report/comparison.hpp"

namespace reporting {

inline constexpr const char* regression_check = "regression";

/// Fills in the `median`, the `mean` and the `verdict`, from the rest.
void judge_regression(comparison& result);

}  // namespace reporting
