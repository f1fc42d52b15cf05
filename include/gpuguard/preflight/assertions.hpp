#pragma once

#include <gpuguard/preflight/preflight_error.hpp>
#include <gpuguard/preflight/run.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_LINKED {

/// Runs every check. Throws `preflight_error` on a failure, prints warnings, and is silent on a healthy host.
report assert_ready(const requirements& needs = {}, detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Like `assert_ready`, but prints a failure and exits with status 1.
report ready_or_exit(const requirements& needs = {}, detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Throws `preflight_error` unless CUDA starts and the loaded code runs on the GPU without a long JIT.
void assert_arch_compatible(const requirements& needs = {},
                            detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Throws `preflight_error` unless the application has loaded a whole cuDNN that suits it and the GPU.
void assert_cudnn_loaded(requirements needs = {}, detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Throws `preflight_error` if benchmark mode is off or has no source.
void assert_benchmark_mode(requirements needs = {}, detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Throws `preflight_error` if CUDA cannot start, or heat or a power brake is holding the GPU back.
void assert_not_throttled(const requirements& needs = {},
                          detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

}}  // namespace gpuguard::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/preflight/assertions_impl.hpp>
#endif
