#pragma once

#include <gpuguard/detail/config.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_LINKED {

/// The most threads that staged copies and large allocations use between them. 0 restores the default: one
/// fewer than the CPUs that the affinity mask and cgroup quota allow, and at most 16. It never exceeds those
/// CPUs.
void set_copy_threads(unsigned count);

[[nodiscard]] unsigned copy_threads();

}}  // namespace gpuguard::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/memory/copy_threads_impl.hpp>
#endif
