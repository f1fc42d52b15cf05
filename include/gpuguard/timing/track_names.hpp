#pragma once

#include <string_view>

#include <gpuguard/core/error.hpp>
#include <gpuguard/core/stream_ref.hpp>
#include <gpuguard/detail/scopes/track_names.hpp>
#include <gpuguard/timing/nvtx_range.hpp>
#include <gpuguard/timing/timing_report.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

inline namespace GPUGUARD_DETAIL_SCOPES {

/// Names the calling thread in Nsight Systems and in the trace.
inline void name_thread(std::string_view name) noexcept {
  if (GPUGUARD_DETAIL_NVTX && detail::profiler_attached()) detail::range_engine<>::name_thread(name);
  if (GPUGUARD_DETAIL_TIMERS) detail::name_thread_in_trace(name);
}

/// Names a stream in Nsight Systems and in the trace. A stream that is being captured keeps its name.
inline void name_stream(stream_ref stream, std::string_view name) noexcept {
  if (GPUGUARD_DETAIL_TIMERS) {
    detail::name_stream_in_trace(
        stream.get(), name,
        GPUGUARD_DETAIL_NVTX && detail::profiler_attached() ? detail::range_engine<>::name_stream : nullptr);
  }
}

}  // namespace GPUGUARD_DETAIL_SCOPES

GPUGUARD_DETAIL_END_INTERFACE
