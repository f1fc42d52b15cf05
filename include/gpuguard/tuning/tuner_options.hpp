#pragma once

#include <cstddef>
#include <limits>
#include <string>

#include <gpuguard/detail/text/text.hpp>

namespace gpuguard { inline namespace v1 {

struct tuner_options {
  /// A file that keeps choices between runs. Empty: the one that GPUGUARD_TUNING_CACHE names, or none.
  std::string cache_path = {};
  /// Candidates that need more are left out.
  std::size_t workspace_limit_bytes = std::numeric_limits<std::size_t>::max();
  /// Leave out candidates whose results can differ from run to run. Two searches can still pick differently.
  bool deterministic = false;
};

namespace detail {

inline bool permits(const tuner_options& options, std::size_t workspace_bytes, bool deterministic) {
  return workspace_bytes <= options.workspace_limit_bytes && (deterministic || !options.deterministic);
}

/// They change which candidate is best, so they are part of a problem's name.
inline std::string limits_text(const tuner_options& options) {
  const bool limited = options.workspace_limit_bytes != tuner_options().workspace_limit_bytes;
  return cat(limited ? cat(", workspace ", options.workspace_limit_bytes) : "",
             options.deterministic ? ", deterministic" : "");
}

}  // namespace detail
}}  // namespace gpuguard::v1
