#pragma once

#include <chrono>
#include <cmath>
#include <memory>

#include <gpuguard/detail/driver/context.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Destroyed with its last owner, unless its context has gone first.
using shared_event = std::shared_ptr<CUevent_st>;

/// `owner` must be current.
inline call_status make_event(const context& owner, unsigned flags, shared_event& event) {
  const capture_safe_scope capture_safe;
  cudaEvent_t made = nullptr;
  const call_status status{driver().event_create(&made, flags), "cuEventCreate"};
  if (status.failed()) return status;
  event.reset(made, [owner](cudaEvent_t unused) {
    if (owner.alive()) driver().event_destroy(unused);
  });
  return status;
}

/// Returns the driver's status: `cu::not_ready` until the GPU has passed both events. It never waits.
inline int time_between(const shared_event& start, const shared_event& stop, std::chrono::nanoseconds& time) {
  float milliseconds = 0;
  const int code = driver().event_elapsed(&milliseconds, start.get(), stop.get());
  time = std::chrono::nanoseconds(std::llround(static_cast<double>(milliseconds) * 1e6));
  if (code != cu::not_ready) return code;
  // From CUDA 12.8 on, only a query is sure to tell of a fault, after which the event would never be reached.
  const int queried = driver().event_query(stop.get());
  return queried == cu::success ? code : queried;
}

GPUGUARD_DETAIL_END_INTERNAL
