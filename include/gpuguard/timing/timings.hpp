#pragma once

#include <gpuguard/core/error.hpp>
#include <gpuguard/timing/timing_report.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_RELEASE {

/// Whether a report waits for scopes whose GPU work has not finished.
enum class pending_work { wait, leave };

}}  // namespace gpuguard::GPUGUARD_DETAIL_RELEASE

namespace gpuguard { inline namespace GPUGUARD_DETAIL_LINKED {

/// Reads out every scope that has finished, and the latest replay of each graph. It never waits for the GPU.
void collect_timings() noexcept;

/// Everything measured so far, by every thread and module of the process. Scopes that are still open are left
/// out.
[[nodiscard]] timing_report timings(pending_work pending = pending_work::wait);

/// Forgets all measurements, pending ones and the trace included. Each scope's next call is its warm-up
/// again.
void reset_timings() noexcept;

}}  // namespace gpuguard::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/timing/timings_impl.hpp>
#endif
