#pragma once

#include <string>

#include <gpuguard/detail/cluster/exchange.hpp>
#include <gpuguard/detail/cluster/gather_timings.hpp>
#include <gpuguard/detail/cluster/timings_merger.hpp>
#include <gpuguard/detail/process/identity.hpp>
#include <gpuguard/timing/timings.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_LINKED {

GPUGUARD_DETAIL_INLINE rank_timings exchange_timings(const communicator& job, call_site where) {
  const std::string mine = timings_message(timings(), host_name(), longest_message(job));
  return timings_merger().merge(exchange(job, mine, where));
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_LINKED
