#pragma once

#include <cstddef>
#include <string>

#include <gpuguard/detail/text/text.hpp>
#include <gpuguard/tuning/tuner_options.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline bool permits(const tuner_options& options, std::size_t workspace_bytes, bool deterministic) {
  return workspace_bytes <= options.workspace_limit_bytes && (deterministic || !options.deterministic);
}

/// They change which candidate is best, so they are part of a problem's name.
inline std::string limits_text(const tuner_options& options) {
  const bool limited = options.workspace_limit_bytes != tuner_options().workspace_limit_bytes;
  return cat(limited ? cat(", workspace ", options.workspace_limit_bytes) : "",
             options.deterministic ? ", deterministic" : "");
}

GPUGUARD_DETAIL_END_INTERNAL
