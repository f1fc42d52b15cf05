#pragma once

#include <gpuguard/cluster/communicator.hpp>
#include <gpuguard/cluster/scope_across_ranks.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_API rank_timings exchange_timings(const communicator& job, call_site where);

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/cluster/gather_timings_impl.hpp>
#endif
