#pragma once

#include <gpuguard/cluster/communicator.hpp>
#include <gpuguard/cluster/scope_across_ranks.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_LINKED {

rank_timings exchange_timings(const communicator& job, call_site where);

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/cluster/gather_timings_impl.hpp>
#endif
