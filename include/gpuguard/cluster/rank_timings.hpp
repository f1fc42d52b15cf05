#pragma once

#include <gpuguard/cluster/communicator.hpp>
#include <gpuguard/cluster/scope_across_ranks.hpp>
#include <gpuguard/detail/cluster/gather_timings.hpp>
#include <gpuguard/timing/timings.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_BUILD {

/// Every rank calls it, waits as for `timings()`, and gets the same result. Throws only if the all-gather
/// fails.
[[nodiscard]] inline rank_timings gather_timings(const communicator& job) {
  return detail::exchange_timings(job, detail::call_site());
}

}}  // namespace gpuguard::GPUGUARD_DETAIL_BUILD
