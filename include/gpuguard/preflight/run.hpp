#pragma once

#include <gpuguard/core/benchmark_mode.hpp>
#include <gpuguard/detail/preflight/calling_file.hpp>
#include <gpuguard/preflight/judge.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_LINKED {

/// Reads this machine and process. Without `needs.load`, it creates no CUDA context and loads no kernel.
[[nodiscard]] snapshot take_snapshot(const requirements& needs = {},
                                     detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Runs every check, prints nothing, and leaves the decision to the caller.
[[nodiscard]] report run_preflight(const requirements& needs = {},
                                   detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

}}  // namespace gpuguard::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/preflight/run_impl.hpp>
#endif
