#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include <gpuguard/detail/driver/event.hpp>
#include <gpuguard/detail/host/load/gpu_lane.hpp>
#include <gpuguard/detail/host/watched_thread.hpp>
#include <gpuguard/detail/new_shared.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline constexpr const char* peer_copy_call = "a copy between two GPUs";

/// Sends a pattern from one GPU's memory to another's, and reads it back.
class peer_copy {
 public:
  peer_copy(int from, int to) : from_(from), to_(to) {}

  peer_copy(const peer_copy&) = delete;
  peer_copy& operator=(const peer_copy&) = delete;

  ~peer_copy() {
    if (source_ == nullptr) return;
    const context_scope current(from_.owner());
    // Or the application's own call to enable it would fail.
    if (has_enabled_) driver().disable_peer(to_.owner().handle);
    driver().device_free(source_);
    if (target_ != nullptr) driver().device_free(target_);
  }

  /// What went wrong. Empty also where the two have no direct path, or no room for the test.
  __attribute__((cold)) std::string fault() {
    int has_path = 1;
    if (from_.device() != to_.device() &&
        driver().can_access_peer(&has_path, from_.device(), to_.device()) != cu::success)
      return "";
    if (has_path == 0 || !prepare(from_, source_, pattern) || !prepare(to_, target_, 0)) return "";
    const context_scope current(from_.owner());
    has_enabled_ = driver().enable_peer(to_.owner().handle, 0) == cu::success;
    std::string arrived(bytes, '\0');
    int code = driver().copy_async(target_, source_, bytes, from_.stream());
    if (code == cu::success) code = wait_for_copy();
    if (code == cu::success) code = driver().copy_async(arrived.data(), target_, bytes, from_.stream());
    if (code == cu::success) code = driver().stream_synchronize(from_.stream());
    if (code != cu::success) return driver_error_text(code);
    return arrived.find_first_not_of(pattern) == std::string::npos ? "" : "the wrong bytes arrived";
  }

 private:
  static constexpr std::size_t bytes = std::size_t{1} << 20U;
  static constexpr char pattern = 0x5A;

  static bool prepare(const gpu_lane& lane, void*& memory, char value) {
    if (lane.status().failed()) return false;
    const context_scope current(lane.owner());
    return driver().device_alloc(&memory, bytes) == cu::success &&
           driver().fill_async(memory, static_cast<unsigned char>(value), bytes, lane.stream()) ==
               cu::success &&
           driver().stream_synchronize(lane.stream()) == cu::success;
  }

  [[nodiscard]] int wait_for_copy() const {
    return driver().stream_synchronize.named(peer_copy_call)(from_.stream());
  }

  gpu_lane from_;
  gpu_lane to_;
  void* source_ = nullptr;
  void* target_ = nullptr;
  bool has_enabled_ = false;
};

/// Has each of the snapshot's GPUs copy to the next. ACS can make such a copy vanish or hang, while the
/// driver says that the path is open.
__attribute__((cold)) inline void probe_peer_copies(std::chrono::milliseconds timeout, snapshot& host) {
  const std::size_t count = host.devices.size();
  for (std::size_t i = 0; count > 1 && i < count && host.driver.stuck_call.empty(); ++i) {
    const int from = host.devices[i].ordinal.value_or(0);
    const int to = host.devices[(i + 1) % count].ordinal.value_or(0);
    const auto fault = new_shared<std::string>();
    const auto copy = [=] {
      const capture_safe_scope capture_safe;
      *fault = peer_copy(from, to).fault();
    };
    const bool has_ended = probe_with_deadline(timeout, copy, host.driver);
    if (has_ended ? fault->empty() : host.driver.stuck_call != peer_copy_call) continue;
    host.devices[i].peers.copy_error = cat("to GPU ", to, ": ", has_ended ? *fault : "it never ended");
  }
}

GPUGUARD_DETAIL_END_INTERNAL
