#pragma once

// `profiler_capture`, with its code.

#include <gpuguard/core/error.hpp>
#include <gpuguard/timing/scopes/profiler_capture.hpp>

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/scopes/capture_engine_impl.hpp>
#endif
