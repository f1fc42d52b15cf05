#pragma once

#include <gpuguard/timing/timing_format.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// While off, timers neither measure, count nor synchronize. Their NVTX ranges stay.
GPUGUARD_DETAIL_API void set_timing_enabled(bool enabled) noexcept;

[[nodiscard]] GPUGUARD_DETAIL_API bool timing_enabled() noexcept;

/// Has each `async_timer` measure one pass in `passes`. 0 and 1 mean every pass.
GPUGUARD_DETAIL_API void set_sample_every(unsigned passes) noexcept;

/// Keeps each pass from now on, for `timing_format::trace`.
GPUGUARD_DETAIL_API void set_tracing(bool enabled) noexcept;

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/timing/switches_impl.hpp>
#endif
