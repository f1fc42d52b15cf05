#pragma once

#include <gpuguard/core/error.hpp>
#include <gpuguard/timing/timing_report.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Whether a report waits for scopes whose GPU work has not finished.
enum class pending_work { wait, leave };

/// Reads out every scope that has finished, and the latest replay of each graph. It never waits for the GPU.
GPUGUARD_DETAIL_API void collect_timings() noexcept;

/// Everything measured so far, by every thread and module of the process. Scopes that are still open are left
/// out.
[[nodiscard]] GPUGUARD_DETAIL_API timing_report timings(pending_work pending = pending_work::wait);

/// Forgets all measurements, pending ones and the trace included. Each scope's next call is its warm-up
/// again.
GPUGUARD_DETAIL_API void reset_timings() noexcept;

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/timing/timings_impl.hpp>
#endif
