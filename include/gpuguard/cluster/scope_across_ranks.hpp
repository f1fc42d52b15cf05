#pragma once

#include <chrono>
#include <string>
#include <vector>

#include <gpuguard/timing/timing_report.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// One scope over the ranks that measured it. A rank's time is its mean for one call, on its slowest device.
struct scope_across_ranks {
  /// From the outermost scope to this one.
  std::vector<std::string> path;
  timer_kind kind = timer_kind::async;
  int ranks = 0;
  std::chrono::nanoseconds min{0};
  std::chrono::nanoseconds median{0};
  std::chrono::nanoseconds max{0};
  int slowest_rank = 0;
  std::string slowest_host;
  /// The slowest is over a tenth behind the median, and by more than events can blur.
  bool straggler = false;
  /// A watch saw a GPU of the slowest rank throttled.
  bool slowest_was_throttled = false;
};

struct rank_timings {
  int ranks = 0;
  /// Parents first.
  std::vector<scope_across_ranks> scopes;
  /// Ranks whose scopes did not all fit in a message, or could not be read.
  int incomplete_ranks = 0;
};

GPUGUARD_DETAIL_END_INTERFACE
