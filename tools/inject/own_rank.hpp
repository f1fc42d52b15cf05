#pragma once

#include <optional>
#include <string>

#include "hangs/saved_state.hpp"

namespace inject {

struct job_place {
  std::optional<int> rank;
  std::optional<int> ranks;
  /// The same in all ranks of one job; empty if this process is no rank.
  std::string job;
};

/// It reads the variables as they stand now: a script often sets them itself, after CUDA has started. The
/// first call must be made on the thread that started CUDA.
job_place own_place_in_job();

inline void take_place(const job_place& place, hangs::process_identity& process) {
  process.rank = place.rank;
  process.ranks = place.ranks;
  if (!place.job.empty()) process.job = place.job;
}

}  // namespace inject
