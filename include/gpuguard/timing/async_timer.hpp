#pragma once

// `async_timer`, with its code and its reports.

#include <gpuguard/timing/nvtx_range.hpp>
#include <gpuguard/timing/print_timings.hpp>
#include <gpuguard/timing/scopes/async_timer.hpp>

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/scopes/timer_engines_impl.hpp>
#endif
