#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include <gpuguard/detail/scopes/track_names.hpp>
#include <gpuguard/detail/timing/trace_log.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_INLINE void name_thread_in_trace(std::string_view name) noexcept {
  shared_until_fork<trace_log>().name_thread(thread_id(), name);
}

GPUGUARD_DETAIL_INLINE void name_stream_in_trace(cudaStream_t stream, std::string_view name,
                                                 void (*tell_profiler)(cudaStream_t,
                                                                       std::string_view)) noexcept {
  context owner;
  if (find_context(stream, owner).failed()) return;
  const context_scope current(owner);
  if (capture_state_of(stream) != capture_state::none) return;
  if (tell_profiler != nullptr) tell_profiler(stream, name);
  driver_api::id id = 0;
  if (driver().stream_id(stream, &id) == cu::success) shared_until_fork<trace_log>().name_stream(id, name);
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
