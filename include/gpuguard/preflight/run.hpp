#pragma once

#include <gpuguard/core/benchmark_mode.hpp>
#include <gpuguard/detail/preflight/calling_file.hpp>
#include <gpuguard/preflight/judge.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Reads this machine and process. Without `needs.load`, it creates no CUDA context and loads no kernel.
[[nodiscard]] GPUGUARD_DETAIL_API snapshot
take_snapshot(const requirements& needs = {}, detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Runs every check, prints nothing, and leaves the decision to the caller.
[[nodiscard]] GPUGUARD_DETAIL_API report
run_preflight(const requirements& needs = {}, detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/preflight/run_impl.hpp>
#endif
