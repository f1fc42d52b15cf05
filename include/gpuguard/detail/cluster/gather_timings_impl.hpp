#pragma once

#include <string>

#include <gpuguard/detail/cluster/exchange.hpp>
#include <gpuguard/detail/cluster/gather_timings.hpp>
#include <gpuguard/detail/cluster/timings_merger.hpp>
#include <gpuguard/detail/process/identity.hpp>
#include <gpuguard/timing/timings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_INLINE rank_timings exchange_timings(const communicator& job, call_site where) {
  const std::string mine = timings_message(timings(), host_name(), longest_message(job));
  return timings_merger().merge(exchange(job, mine, where));
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
