#pragma once

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// How convolution algorithms are picked.
enum class algorithm_choice {
  heuristic,      ///< benchmark mode is off
  timed,          ///< benchmark mode is on
  deterministic,  ///< it is off on purpose, for reproducible results
};

GPUGUARD_DETAIL_END_INTERFACE
