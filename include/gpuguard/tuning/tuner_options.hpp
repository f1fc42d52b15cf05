#pragma once

#include <cstddef>
#include <limits>
#include <string>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

struct tuner_options {
  /// A file that keeps choices between runs. Empty: the one that GPUGUARD_TUNING_CACHE names, or none.
  std::string cache_path = {};
  /// Candidates that need more are left out.
  std::size_t workspace_limit_bytes = std::numeric_limits<std::size_t>::max();
  /// Leave out candidates whose results can differ from run to run. Two searches can still pick differently.
  bool deterministic = false;
};

GPUGUARD_DETAIL_END_INTERFACE
