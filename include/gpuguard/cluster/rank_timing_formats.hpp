#pragma once

#include <cstdio>
#include <string>

#include <gpuguard/cluster/rank_timings.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_LINKED {

/// A table for the terminal, which names stragglers.
[[nodiscard]] std::string to_text(const rank_timings& timed);

[[nodiscard]] std::string to_json(const rank_timings& timed);

}}  // namespace gpuguard::GPUGUARD_DETAIL_LINKED

namespace gpuguard { inline namespace GPUGUARD_DETAIL_BUILD {

/// Every rank calls it, and rank 0 prints the table.
inline void print_timings(const communicator& job, std::FILE* stream = stdout) {
  const rank_timings timed = gather_timings(job);
  if (job.rank() != 0) return;
  std::fputs(to_text(timed).c_str(), stream);
  std::fflush(stream);
}

}}  // namespace gpuguard::GPUGUARD_DETAIL_BUILD

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/cluster/rank_timing_formats_impl.hpp>
#endif
