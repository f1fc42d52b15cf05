#pragma once

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// The most threads that staged copies and large allocations use between them. 0 restores the default: one
/// fewer than the CPUs that the affinity mask and cgroup quota allow, and at most 16. It never exceeds those
/// CPUs.
GPUGUARD_DETAIL_API void set_copy_threads(unsigned count);

[[nodiscard]] GPUGUARD_DETAIL_API unsigned copy_threads();

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/memory/copy_threads_impl.hpp>
#endif
