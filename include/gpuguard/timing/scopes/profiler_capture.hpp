#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include <gpuguard/core/stream_ref.hpp>
#include <gpuguard/detail/scopes/engines.hpp>

/// Put at the top of the training loop's body. Takes the arguments of `gpuguard::profiler_capture`.
#define GPUGUARD_PROFILE_STEPS(...) GPUGUARD_DETAIL_SCOPE(profiler_capture, __VA_ARGS__)

GPUGUARD_DETAIL_BEGIN_INTERFACE

inline namespace GPUGUARD_DETAIL_SCOPES {

/// Has `nsys profile --capture-range=cudaProfilerApi --capture-range-end=stop` record steps `first` to
/// `last`, both included.
class profiler_capture : detail::stack_only {
 public:
  template <class Step>
  profiler_capture(Step step, std::int64_t first, std::int64_t last, stream_ref stream = {}) noexcept
      : stream_(stream.get()), ends_capture_(static_cast<std::int64_t>(step) >= last) {
    // Not only at `first`: a resumed run may begin inside the window.
    const auto now = static_cast<std::int64_t>(step);
    if (GPUGUARD_DETAIL_TIMERS && now >= first) detail::capture_engine<>::set(now <= last, stream_);
  }
  ~profiler_capture() {
    if (GPUGUARD_DETAIL_TIMERS && ends_capture_) detail::capture_engine<>::set(false, stream_);
  }

 private:
  cudaStream_t stream_;
  bool ends_capture_;
};

}  // namespace GPUGUARD_DETAIL_SCOPES

GPUGUARD_DETAIL_END_INTERFACE
