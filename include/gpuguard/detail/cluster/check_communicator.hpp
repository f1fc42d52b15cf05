#pragma once

#include <gpuguard/detail/errors/call_site.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_LINKED {

void check_communicator(int rank, int size, bool can_gather, call_site where);

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/cluster/check_communicator_impl.hpp>
#endif
