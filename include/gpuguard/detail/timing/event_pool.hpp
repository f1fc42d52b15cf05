#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <gpuguard/detail/driver/event.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// One thread's spare timing events in one context.
class event_pool {
 public:
  /// `owner` must be current.
  explicit event_pool(const context& owner) : owner_(owner) { driver().context_device(&device_); }

  [[nodiscard]] const context& owner() const { return owner_; }
  [[nodiscard]] int device() const { return device_; }

  /// `owner()` must be current.
  call_status take(shared_event& event) {
    if (!spare_.empty()) {
      event = std::move(spare_.back());
      spare_.pop_back();
      return {};
    }
    return make_event(owner_, 0, event);
  }

  /// An event that ends one phase and begins the next comes back with its last user.
  void give_back(shared_event& event) {
    if (event.use_count() == 1) spare_.push_back(std::move(event));
    event.reset();
  }

  /// A stream of our own, for marking time where the application's stream is being captured.
  cudaStream_t side_stream() {
    if (side_stream_ == nullptr) driver().stream_create(&side_stream_, cu::stream_non_blocking);
    return side_stream_;
  }

 private:
  context owner_;
  int device_ = 0;
  std::vector<shared_event> spare_;
  cudaStream_t side_stream_ = nullptr;
};

/// A scope's two events, from their recording to their read-out.
struct gpu_interval {
  event_pool* pool = nullptr;
  shared_event start;
  shared_event stop;
  /// The start event was recorded no earlier than this.
  std::chrono::steady_clock::time_point issued;
  /// Only ever compared: the stream may be long gone.
  std::uintptr_t stream_tag = 0;
  /// Known only while a trace is being recorded.
  std::optional<driver_api::id> stream_id;

  void give_back() {
    pool->give_back(start);
    pool->give_back(stop);
  }
};

GPUGUARD_DETAIL_END_INTERNAL
