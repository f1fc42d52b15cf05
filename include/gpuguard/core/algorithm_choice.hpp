#pragma once

#include <gpuguard/detail/config.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_RELEASE {

/// How convolution algorithms are picked.
enum class algorithm_choice {
  heuristic,      ///< benchmark mode is off
  timed,          ///< benchmark mode is on
  deterministic,  ///< it is off on purpose, for reproducible results
};

}}  // namespace gpuguard::GPUGUARD_DETAIL_RELEASE
