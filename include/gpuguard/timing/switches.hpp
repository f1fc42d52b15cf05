#pragma once

#include <gpuguard/timing/timing_format.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_LINKED {

/// While off, timers neither measure, count nor synchronize. Their NVTX ranges stay.
void set_timing_enabled(bool enabled) noexcept;

[[nodiscard]] bool timing_enabled() noexcept;

/// Has each `async_timer` measure one pass in `passes`. 0 and 1 mean every pass.
void set_sample_every(unsigned passes) noexcept;

/// Keeps each pass from now on, for `timing_format::trace`.
void set_tracing(bool enabled) noexcept;

}}  // namespace gpuguard::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/timing/switches_impl.hpp>
#endif
