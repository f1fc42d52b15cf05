// Threads that watch the GPUs' sensors, memory and progress while the program runs.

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

using change_marker = void (*)(const std::string&);

inline namespace GPUGUARD_DETAIL_SCOPES {

/// A default argument of the watch, so that it is in the calling file's build mode.
inline void mark_change(const std::string& text) { nvtx_mark(text, scope_options().category("watch")); }

}  // namespace GPUGUARD_DETAIL_SCOPES

}  // namespace detail

/// While it lives, one background thread samples the GPU's sensors and applies preflight's `thermal` and
/// `power` rules. It also warns if the process's memory grows steadily, and if the timers' scopes become
/// slower. With `hang_after`, a second one follows the GPU's progress. It creates no CUDA context. In a
/// forked child it does nothing.
class watch {
 public:
  /// Throws `error` if an option is out of range, CUDA cannot start, or a device does not exist. Missing
  /// sensors are a finding, not an error.
  GPUGUARD_DETAIL_THROWS explicit watch(watch_options options = {},
                                        source_location where = source_location::current(),
                                        detail::change_marker mark = detail::mark_change) {
    start(std::move(options), mark, detail::call_site(where));
  }
  watch(const watch&) = delete;
  watch& operator=(const watch&) = delete;
  ~watch() { stop(); }

  /// For the training loop: it reads one flag. Throws `preflight_error` once a GPU has died, or while a fault
  /// has slowed it for `fail_after` of the last `quiet_time`. With `hang_after`, also while the GPU is stuck,
  /// and after a kernel's fault.
  GPUGUARD_DETAIL_THROWS void check() const {
    if (failing()) raise_failure(detail::call_site());
  }

  /// False when `check` would throw.
  [[nodiscard]] bool ok() const noexcept { return !failing() || is_inherited(); }

  /// The present findings. After `stop`, the last ones.
  [[nodiscard]] GPUGUARD_DETAIL_API gpuguard::report report() const;

  /// For each watched GPU, since the watch began.
  [[nodiscard]] GPUGUARD_DETAIL_API std::vector<throttled_time> time_throttled() const;

  /// Waits for a callback that is running, but not for long on NVML: a thread that is stuck there is left to
  /// end by itself.
  GPUGUARD_DETAIL_API void stop() noexcept;

 private:
  GPUGUARD_DETAIL_API void start(watch_options options, detail::change_marker mark, detail::call_site where);
  /// It returns if the failure has passed meanwhile.
  GPUGUARD_DETAIL_API void raise_failure(detail::call_site where) const;
  [[nodiscard]] GPUGUARD_DETAIL_API bool is_inherited() const noexcept;
  [[nodiscard]] bool failing() const noexcept { return failing_->load(std::memory_order_acquire); }

  struct impl;
  std::shared_ptr<impl> impl_;
  const std::atomic<bool>* failing_ = nullptr;
};

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/watch/impl.hpp>
#endif

#endif  // GPUGUARD_DETAIL_WATCH_HPP
