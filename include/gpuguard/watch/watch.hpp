#pragma once

#include <memory>
#include <utility>
#include <vector>

#include <gpuguard/detail/watch/watch_calls.hpp>
#include <gpuguard/host/snapshot.hpp>
#include <gpuguard/preflight/preflight_error.hpp>
#include <gpuguard/timing/nvtx_range.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// While it lives, one background thread samples the GPU's sensors and applies preflight's `thermal` and
/// `power` rules. With `hang_after`, a second one follows the GPU's progress. It creates no CUDA context. In
/// a forked child it does nothing.
class watch {
 public:
  /// Throws `error` if an option is out of range, CUDA cannot start, or a device does not exist. Missing
  /// sensors are a finding, not an error.
  GPUGUARD_DETAIL_THROWS explicit watch(watch_options options = {},
                                        source_location where = source_location::current(),
                                        detail::change_marker mark = detail::mark_change)
      : watcher_(detail::make_watch(std::move(options), mark, detail::call_site(where))) {
    // Only now: `on_change` may use this object.
    detail::start_watch(watcher_, detail::call_site(where));
  }
  watch(const watch&) = delete;
  watch& operator=(const watch&) = delete;
  ~watch() { stop(); }

  /// For the training loop: it reads one flag. Throws `preflight_error` once a GPU has died, or while a fault
  /// has slowed it for `fail_after` of the last `quiet_time`. With `hang_after`, also while the GPU is stuck,
  /// and after a kernel's fault.
  GPUGUARD_DETAIL_THROWS void check() const {
    if (failing()) detail::raise_watch_failure(*watcher_, detail::call_site());
  }

  /// False when `check` would throw.
  [[nodiscard]] bool ok() const noexcept { return !failing() || detail::is_inherited(*watcher_); }

  /// The present findings. After `stop`, the last ones.
  [[nodiscard]] gpuguard::report report() const { return detail::latest_report(*watcher_); }

  /// For each watched GPU, since the watch began.
  [[nodiscard]] std::vector<throttled_time> time_throttled() const {
    return detail::throttled_times(*watcher_);
  }

  /// Waits for a callback that is running, but not for long on NVML: a thread that is stuck there is left to
  /// end by itself.
  void stop() noexcept { detail::stop_watch(*watcher_); }

 private:
  [[nodiscard]] bool failing() const noexcept { return watcher_->failing.load(std::memory_order_acquire); }

  std::shared_ptr<detail::watch_handle> watcher_;
};

GPUGUARD_DETAIL_END_INTERFACE
