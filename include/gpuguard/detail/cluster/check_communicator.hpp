#pragma once

#include <gpuguard/detail/errors/call_site.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_API void check_communicator(int rank, int size, bool can_gather, call_site where);

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/cluster/check_communicator_impl.hpp>
#endif
