#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// What is being tuned.
struct tuning_key {
  /// One for each layer and pass, such as "block 3 attention forward". An operation that meets ever more
  /// shapes is warned of.
  std::string operation = {};
  /// All else that the best choice depends on: sizes, types, layouts.
  std::string shape = {};
  /// Of the code behind the candidates. When it changes, cached choices are stale.
  std::string version = {};
};

/// One way to do the work.
struct candidate {
  /// Unique in its list, and the same in every run.
  std::string name = {};
  /// Queues the work on the stream once. It is called many times. If it returns false or throws, the
  /// candidate is skipped.
  std::function<bool()> run = {};
  std::size_t workspace_bytes = 0;
  bool deterministic = true;
};

enum class plan_origin {
  heuristic,  ///< nothing was timed: benchmark mode is off, or the stream is being captured
  timed,      ///< by this tuner, now or earlier
  cached,     ///< read from the cache file
};

[[nodiscard]] constexpr const char* to_string(plan_origin origin) noexcept {
  return origin == plan_origin::heuristic ? "heuristic" : (origin == plan_origin::timed ? "timed" : "cached");
}

struct tuned_choice {
  /// The place in the list of candidates.
  std::size_t index = 0;
  plan_origin origin = plan_origin::heuristic;
};

GPUGUARD_DETAIL_END_INTERFACE
