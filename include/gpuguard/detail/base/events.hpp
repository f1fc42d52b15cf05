// CUDA events, and how work is ordered around them and around graphs.

#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <memory>
#include <vector>

#include <gpuguard/detail/base/context.hpp>
#include <gpuguard/detail/base/driver_api.hpp>
#include <gpuguard/detail/base/stdx.hpp>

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

/// What is captured from `stream` during this scope leads nowhere. The application may already have joined
/// the stream to another. A node after that would be unjoined work and fail the capture, unless the stream is
/// put back to where it stood.
class side_branch {
 public:
  explicit side_branch(cudaStream_t stream) : stream_(stream) {
    int status = 0;
    const cudaGraphNode_t* last = nullptr;
    std::size_t count = 0;
    is_known_ = driver().stream_capture_info(stream, &status, nullptr, nullptr, &last, &count) == cu::success;
    std::vector<cudaGraphNode_t>(last, last + count).swap(position_);
  }
  side_branch(const side_branch&) = delete;
  side_branch& operator=(const side_branch&) = delete;
  ~side_branch() {
    if (is_known_)
      driver().stream_set_dependencies(stream_, position_.data(), position_.size(), cu::replace_dependencies);
  }

 private:
  cudaStream_t stream_;
  std::vector<cudaGraphNode_t> position_;
  bool is_known_ = false;
};

/// Knows whether a graph, or anything cloned or instantiated from it, still exists.
class graph_lifetime {
 public:
  /// No graph at all.
  graph_lifetime() = default;

  /// Follows the graph that `stream` is being captured into. If CUDA will not tell us, it counts as immortal.
  explicit graph_lifetime(cudaStream_t stream) : ended_(stdx::make_shared<std::atomic<bool>>(false)) {
    const driver_api& api = driver();
    int status = 0;
    driver_api::id capture = 0;
    cudaGraph_t graph = nullptr;
    if (api.stream_capture_info(stream, &status, &capture, &graph, nullptr, nullptr) != cu::success) return;

    auto* held = new flag(ended_);
    const cudaHostFn_t on_end = [](void* data) {
      **static_cast<flag*>(data) = true;
      delete static_cast<flag*>(data);
    };
    cudaUserObject_t object = nullptr;
    if (api.user_object_create(&object, held, on_end, 1, cu::user_object_no_sync) == cu::success) {
      api.graph_retain_user_object(graph, object, 1, cu::user_object_move);
    } else {
      delete held;
    }
  }

  explicit operator bool() const { return ended_ != nullptr; }
  [[nodiscard]] bool ended() const { return ended_ == nullptr || *ended_; }

 private:
  using flag = std::shared_ptr<std::atomic<bool>>;
  flag ended_;
};

GPUGUARD_DETAIL_END_INTERNAL
