#pragma once

// `sync_timer`, with its code and its reports.

#include <gpuguard/timing/nvtx_range.hpp>
#include <gpuguard/timing/print_timings.hpp>
#include <gpuguard/timing/scopes/sync_timer.hpp>

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/scopes/timer_engines_impl.hpp>
#endif
