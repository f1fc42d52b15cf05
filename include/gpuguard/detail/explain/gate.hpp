#pragma once

#include <optional>

#include <gpuguard/explain.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Stalls, allocations and compiling show only by coming back, so the absence of a warning proves nothing
/// without a second step.
inline std::optional<finding> too_few_steps(const explanation& why) {
  if (!why.gpu || why.steps > 1) return std::nullopt;
  return finding{"steps",
                 status::unknown,
                 {},
                 why.steps == 0 ? "no steps were found, so the program cannot be judged"
                                : "only one step was found, so the program cannot be judged",
                 {},
                 "record several steps, and put a range named `step` around each"};
}

GPUGUARD_DETAIL_END_INTERNAL
