#pragma once

#include <gpuguard/preflight/preflight_error.hpp>
#include <gpuguard/preflight/run.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Runs every check. Throws `preflight_error` on a failure, prints warnings, and is silent on a healthy host.
GPUGUARD_DETAIL_API report assert_ready(const requirements& needs = {},
                                        detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Like `assert_ready`, but prints a failure and exits with status 1.
GPUGUARD_DETAIL_API report ready_or_exit(const requirements& needs = {},
                                         detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Throws `preflight_error` unless CUDA starts and the loaded code runs on the GPU without a long JIT.
GPUGUARD_DETAIL_API void assert_arch_compatible(const requirements& needs = {},
                                                detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Throws `preflight_error` unless the application has loaded a whole cuDNN that suits it and the GPU.
GPUGUARD_DETAIL_API void assert_cudnn_loaded(requirements needs = {},
                                             detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Throws `preflight_error` if benchmark mode is off or has no source.
GPUGUARD_DETAIL_API void assert_benchmark_mode(requirements needs = {},
                                               detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

/// Throws `preflight_error` if CUDA cannot start, or heat or a power brake is holding the GPU back.
GPUGUARD_DETAIL_API void assert_not_throttled(const requirements& needs = {},
                                              detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE);

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/preflight/assertions_impl.hpp>
#endif
