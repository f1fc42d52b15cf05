#pragma once

#include <chrono>

#include <gpuguard/detail/driver/event.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Times work on a stream and waits for it.
class gpu_stopwatch {
 public:
  /// `owner` must be current, now and at each call.
  gpu_stopwatch(const context& owner, cudaStream_t stream)
      : stream_(stream), made_(make_event(owner, 0, start_)) {
    if (!made_.failed()) made_ = make_event(owner, 0, stop_);
  }

  call_status start() {
    return made_.failed() ? made_
                          : call_status{driver().event_record(start_.get(), stream_), "cuEventRecord"};
  }

  call_status stop(std::chrono::nanoseconds& elapsed) {
    if (const int code = driver().event_record(stop_.get(), stream_)) return {code, "cuEventRecord"};
    if (const int code = driver().event_synchronize(stop_.get())) return {code, "cuEventSynchronize"};
    return {time_between(start_, stop_, elapsed), "cuEventElapsedTime"};
  }

 private:
  cudaStream_t stream_;
  shared_event start_;
  shared_event stop_;
  call_status made_;
};

GPUGUARD_DETAIL_END_INTERNAL
