#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <optional>

#include <gpuguard/detail/driver/stopwatch.hpp>
#include <gpuguard/detail/host/load/gpu_lane.hpp>
#include <gpuguard/host/snapshot.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Times copies between pinned memory and one GPU.
class link_meter {
 public:
  explicit link_meter(int ordinal) : lane_(ordinal), status_(lane_.status()) {
    if (status_.failed()) return;
    const context_scope current(lane_.owner());
    const capture_safe_scope capture_safe;
    status_ = {driver().device_alloc(&on_gpu_, bytes), "cuMemAlloc"};
    if (!status_.failed()) status_ = {driver().host_alloc(&on_host_, bytes, 0), "cuMemHostAlloc"};
  }
  link_meter(const link_meter&) = delete;
  link_meter& operator=(const link_meter&) = delete;
  ~link_meter() {
    if (on_gpu_ == nullptr || !lane_.owner().alive()) return;
    const context_scope current(lane_.owner());
    const capture_safe_scope capture_safe;
    driver().device_free(on_gpu_);
    if (on_host_ != nullptr) driver().host_free(on_host_);
  }

  [[nodiscard]] call_status status() const { return status_; }

  /// Keeps the best rates so far: other traffic only ever lowers them.
  void measure(pcie_snapshot& link) {
    if (status_.failed()) return;
    const context_scope current(lane_.owner());
    const capture_safe_scope capture_safe;
    gpu_stopwatch stopwatch(lane_.owner(), lane_.stream());
    time_copy(stopwatch, on_gpu_, on_host_, link.upload_bytes_per_second);
    time_copy(stopwatch, on_host_, on_gpu_, link.download_bytes_per_second);
  }

 private:
  static constexpr std::size_t bytes = std::size_t{32} << 20U;

  __attribute__((cold)) void time_copy(gpu_stopwatch& stopwatch, void* to, const void* from,
                                       std::optional<double>& best) {
    std::chrono::nanoseconds elapsed{0};
    if (!status_.failed()) status_ = stopwatch.start();
    if (!status_.failed()) status_ = {driver().copy_async(to, from, bytes, lane_.stream()), "cuMemcpyAsync"};
    if (!status_.failed()) status_ = stopwatch.stop(elapsed);
    if (status_.failed() || elapsed.count() <= 0) return;
    best = std::max(best.value_or(0), bytes / std::chrono::duration<double>(elapsed).count());
  }

  gpu_lane lane_;
  call_status status_;
  void* on_gpu_ = nullptr;
  void* on_host_ = nullptr;
};

GPUGUARD_DETAIL_END_INTERNAL
