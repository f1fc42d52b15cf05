#pragma once

#include <gpuguard/timing/async_timer.hpp>
#include <gpuguard/timing/host_timer.hpp>
#include <gpuguard/timing/profiler_capture.hpp>
#include <gpuguard/timing/sync_timer.hpp>

/// Compiles the timers and ranges for the files that include only <gpuguard/scopes.hpp>. Say it in one file,
/// outside any namespace. Compiled mode has no need of it.
#if GPUGUARD_DETAIL_HEADER_ONLY
#define GPUGUARD_DEFINE_SCOPES GPUGUARD_DETAIL_INSTANTIATE_ENGINES
#else
#define GPUGUARD_DEFINE_SCOPES static_assert(true)
#endif
