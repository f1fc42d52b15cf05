#pragma once

// The code behind <gpuguard/gpuguard.hpp>. No other file of a program in compiled mode may include these.

#include <gpuguard/detail/cluster/check_communicator_impl.hpp>
#include <gpuguard/detail/cluster/collective_preflight_impl.hpp>
#include <gpuguard/detail/cluster/gather_timings_impl.hpp>
#include <gpuguard/detail/cluster/rank_timing_formats_impl.hpp>
#include <gpuguard/detail/driver/check_status_impl.hpp>
#include <gpuguard/detail/errors/call_site_impl.hpp>
#include <gpuguard/detail/host/compute_capability_impl.hpp>
#include <gpuguard/detail/host/snapshot_json_impl.hpp>
#include <gpuguard/detail/memory/block_calls_impl.hpp>
#include <gpuguard/detail/memory/copy_host_memory_impl.hpp>
#include <gpuguard/detail/memory/copy_threads_impl.hpp>
#include <gpuguard/detail/memory/is_pinned_impl.hpp>
#include <gpuguard/detail/memory/pinned_pool_impl.hpp>
#include <gpuguard/detail/memory/register_memory_impl.hpp>
#include <gpuguard/detail/memory/ring_calls_impl.hpp>
#include <gpuguard/detail/preflight/assertions_impl.hpp>
#include <gpuguard/detail/preflight/judge_impl.hpp>
#include <gpuguard/detail/preflight/kernel_check_impl.hpp>
#include <gpuguard/detail/preflight/report_json_impl.hpp>
#include <gpuguard/detail/preflight/report_text_impl.hpp>
#include <gpuguard/detail/preflight/run_impl.hpp>
#include <gpuguard/detail/process/benchmark_mode_impl.hpp>
#include <gpuguard/detail/scopes/capture_engine_impl.hpp>
#include <gpuguard/detail/scopes/range_engine_impl.hpp>
#include <gpuguard/detail/scopes/timer_engines_impl.hpp>
#include <gpuguard/detail/scopes/track_names_impl.hpp>
#include <gpuguard/detail/system/save_text_impl.hpp>
#include <gpuguard/detail/timing/switches_impl.hpp>
#include <gpuguard/detail/timing/timings_impl.hpp>
#include <gpuguard/detail/timing_formats/csv_impl.hpp>
#include <gpuguard/detail/timing_formats/json_impl.hpp>
#include <gpuguard/detail/timing_formats/print_timings_impl.hpp>
#include <gpuguard/detail/timing_formats/save_timings_impl.hpp>
#include <gpuguard/detail/timing_formats/table_impl.hpp>
#include <gpuguard/detail/tuning/report_formats_impl.hpp>
#include <gpuguard/detail/tuning/solver_calls_impl.hpp>
#include <gpuguard/detail/watch/watch_calls_impl.hpp>

#if GPUGUARD_DETAIL_COMPILED
GPUGUARD_DETAIL_INSTANTIATE_ENGINES;
#endif
