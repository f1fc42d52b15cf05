#pragma once

#include <atomic>
#include <memory>

#include <gpuguard/detail/driver/driver_api.hpp>
#include <gpuguard/detail/new_shared.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Knows whether a graph, or anything cloned or instantiated from it, still exists.
class graph_lifetime {
 public:
  /// No graph at all.
  graph_lifetime() = default;

  /// Follows the graph that `stream` is being captured into. If CUDA will not tell us, it counts as immortal.
  explicit graph_lifetime(cudaStream_t stream) : ended_(new_shared<std::atomic<bool>>(false)) {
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
