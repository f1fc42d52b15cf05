#pragma once

#include <cstdio>
#include <string>

#include <gpuguard/cluster/rank_timings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// A table for the terminal, which names stragglers.
[[nodiscard]] GPUGUARD_DETAIL_API std::string to_text(const rank_timings& timed);

[[nodiscard]] GPUGUARD_DETAIL_API std::string to_json(const rank_timings& timed);

/// Every rank calls it, and rank 0 prints the table.
GPUGUARD_DETAIL_THROWS inline void print_timings(const communicator& job, std::FILE* stream = stdout) {
  const rank_timings timed = gather_timings(job);
  if (job.rank() != 0) return;
  std::fputs(to_text(timed).c_str(), stream);
  std::fflush(stream);
}

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/cluster/rank_timing_formats_impl.hpp>
#endif
