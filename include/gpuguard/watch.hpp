// Threads that watch the GPUs' sensors and their progress while the program runs.

#include <gpuguard/preflight.hpp>
#include <gpuguard/timing.hpp>

#ifndef GPUGUARD_DETAIL_WATCH_HPP
#define GPUGUARD_DETAIL_WATCH_HPP

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

GPUGUARD_DETAIL_BEGIN_INTERFACE

struct watch_options {
  /// CUDA ordinals. Empty: the current device.
  std::vector<int> devices = {};
  bool all_devices = false;
  /// Between samples; 10 ms or more.
  std::chrono::milliseconds interval{500};
  /// How long a fault must have been gone before the GPU counts as healthy again. At least four intervals,
  /// and two seconds.
  std::chrono::milliseconds quiet_time{30'000};
  /// How much of the last `quiet_time` a fault must have filled before `check` throws: a second's trouble is
  /// worth a report, but not the run. More than half of `quiet_time` counts as half.
  std::chrono::milliseconds fail_after{10'000};
  /// Called on the watch's thread when a check gets worse, or passes again. An exception from it is reported
  /// once, and goes no further.
  std::function<void(const finding&)> on_change = {};
  /// Print each change to standard error.
  bool log = true;
  /// If not zero, GPU scopes leave markers, and `progress` fails once the GPU has passed none for this long.
  /// It then names the scope that is stuck, and so does the error for a kernel's fault. A second or more.
  std::chrono::milliseconds hang_after{0};
};

namespace detail {

/// What the training loop sees of a watcher.
struct watch_handle {
  std::atomic<bool> failing{false};
};

using change_marker = void (*)(const std::string&);

inline namespace GPUGUARD_DETAIL_SCOPES {

/// A default argument of the watch, so that it is in the calling file's build mode.
inline void mark_change(const std::string& text) { nvtx_mark(text, scope_options().category("watch")); }

}  // namespace GPUGUARD_DETAIL_SCOPES

GPUGUARD_DETAIL_API std::shared_ptr<watch_handle> make_watch(watch_options options, change_marker mark,
                                                             call_site where);
GPUGUARD_DETAIL_API void start_watch(const std::shared_ptr<watch_handle>& watch, call_site where);
GPUGUARD_DETAIL_API void stop_watch(watch_handle& watch) noexcept;
GPUGUARD_DETAIL_API bool is_inherited(const watch_handle& watch) noexcept;
GPUGUARD_DETAIL_API report latest_report(watch_handle& watch);
GPUGUARD_DETAIL_API std::vector<throttled_time> throttled_times(watch_handle& watch);
/// Throws unless the failure has passed meanwhile.
GPUGUARD_DETAIL_API void raise_watch_failure(watch_handle& watch, call_site where);

}  // namespace detail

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

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/watch/impl.hpp>
#endif

#endif  // GPUGUARD_DETAIL_WATCH_HPP
