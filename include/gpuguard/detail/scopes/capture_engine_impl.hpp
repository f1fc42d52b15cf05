#pragma once

#include <cuda_runtime_api.h>

#include <atomic>

#include <gpuguard/detail/driver/context.hpp>
#include <gpuguard/detail/process/warnings.hpp>
#include <gpuguard/detail/scopes/engines.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct capture_switch {
  static constexpr const char* shared_name = "profiler capture switch";
  std::atomic<bool> on{false};
};

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

template <class Tag>
void capture_engine<Tag>::set(bool on, cudaStream_t stream) noexcept {
  if (shared_until_fork<capture_switch>().on.exchange(on) == on) return;
  context owner;
  call_status status = find_context(stream, owner);
  if (!status.failed()) {
    const context_scope current(owner);
    const capture_safe_scope capture_safe;
    if (capture_state_of(stream) == capture_state::none) driver().stream_synchronize(stream);
    status = on ? call_status{driver().profiler_start(), "cuProfilerStart"}
                : call_status{driver().profiler_stop(), "cuProfilerStop"};
  }
  if (status.failed()) warn_once("profiler capture", "profiler capture: " + status.text());
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
