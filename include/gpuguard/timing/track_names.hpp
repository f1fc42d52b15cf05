#pragma once

#include <string>
#include <string_view>

#include <gpuguard/core/stream_ref.hpp>
#include <gpuguard/detail/timing/nvtx_backend.hpp>
#include <gpuguard/detail/timing/trace_log.hpp>

namespace gpuguard { inline namespace v1 { inline namespace GPUGUARD_DETAIL_MODE {

/// Names the calling thread in Nsight Systems and in the trace.
inline void name_thread(std::string_view name) noexcept {
  if (!GPUGUARD_DETAIL_TIMERS) return;
  if (detail::profiler_attached()) detail::nvtx_event::name_thread(detail::thread_id(), std::string(name));
  detail::shared_until_fork<detail::trace_log>().name_thread(detail::thread_id(), name);
}

/// Names a stream in Nsight Systems and in the trace. A stream that is being captured keeps its name.
inline void name_stream(stream_ref stream, std::string_view name) noexcept {
  detail::context owner;
  if (!GPUGUARD_DETAIL_TIMERS || detail::find_context(stream.get(), owner).failed()) return;
  const detail::context_scope current(owner);
  if (detail::capture_state_of(stream.get()) != detail::capture_state::none) return;
  if (detail::profiler_attached()) detail::nvtx_event::name_stream(stream.get(), std::string(name));
  detail::driver_api::id id = 0;
  if (detail::driver().stream_id(stream.get(), &id) == detail::cu::success) {
    detail::shared_until_fork<detail::trace_log>().name_stream(id, name);
  }
}

}}}  // namespace gpuguard::v1::GPUGUARD_DETAIL_MODE
