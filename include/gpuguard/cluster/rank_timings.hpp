#pragma once

#include <gpuguard/cluster/communicator.hpp>
#include <gpuguard/cluster/scope_across_ranks.hpp>
#include <gpuguard/detail/cluster/gather_timings.hpp>
#include <gpuguard/timing/timings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Every rank calls it, waits as for `timings()`, and gets the same result. Throws only if the all-gather
/// fails.
[[nodiscard]] GPUGUARD_DETAIL_THROWS inline rank_timings gather_timings(const communicator& job) {
  return detail::exchange_timings(job, detail::call_site());
}

GPUGUARD_DETAIL_END_INTERFACE
