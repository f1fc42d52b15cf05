#pragma once

// The watch alone. It joins preflight's rules to timing's NVTX marks, which know nothing of each other.

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/driver/context.hpp>
#include <gpuguard/detail/host/gpu_probe.hpp>
#include <gpuguard/detail/watch/watcher.hpp>
#include <gpuguard/preflight/preflight_error.hpp>
#include <gpuguard/timing/nvtx_range.hpp>

namespace gpuguard { inline namespace v1 {
namespace detail { inline namespace GPUGUARD_DETAIL_MODE {

/// A default argument of the watch, so that it is in the calling file's build mode.
inline void mark_change(const std::string& text) { nvtx_mark(text, scope_options().category("watch")); }

}}  // namespace detail::GPUGUARD_DETAIL_MODE

/// While it lives, one background thread samples the GPU's sensors and applies preflight's `thermal` and
/// `power` rules. It creates no CUDA context. In a forked child it does nothing.
class watch {
 public:
  /// Throws `error` if an option is out of range, CUDA cannot start, or a device does not exist. Missing
  /// sensors are a finding, not an error.
  GPUGUARD_DETAIL_RAISES explicit watch(watch_options options = {},
                                        source_location where = source_location::current(),
                                        detail::watcher::marker mark = detail::mark_change) {
    using namespace std::chrono_literals;
    if (options.interval < 10ms || options.quiet_time < 2s || options.quiet_time / 4 < options.interval) {
      detail::reject(
          "a watch needs an interval of 10 ms or more, and a quiet_time of at least four intervals and two "
          "seconds",
          where);
    }
    if (options.fail_after < 0s) detail::reject("a watch's fail_after cannot be negative", where);
    snapshot host = chosen_gpus(options, where);
    watcher_ = std::make_shared<detail::watcher>(std::move(options), std::move(host), mark);
    thread_ = detail::start_named_thread("gpuguard-watch", [own = watcher_] { own->run(); });
  }
  watch(const watch&) = delete;
  watch& operator=(const watch&) = delete;
  ~watch() { stop(); }

  /// For the training loop: it reads one flag. Throws `preflight_error` once a GPU has died, or while a fault
  /// has slowed it for `fail_after` of the last `quiet_time`.
  GPUGUARD_DETAIL_RAISES void check() const {
    if (watcher_->failing()) raise();
  }

  /// False when `check` would throw.
  [[nodiscard]] bool ok() const noexcept { return !watcher_->failing() || is_forked(); }

  /// The present findings. After `stop`, the last ones.
  [[nodiscard]] gpuguard::report report() const {
    return is_forked() ? gpuguard::report() : watcher_->latest();
  }

  /// For each watched GPU, since the watch began.
  [[nodiscard]] std::vector<throttled_time> time_throttled() const {
    return is_forked() ? std::vector<throttled_time>() : watcher_->times();
  }

  /// Waits for a callback that is running, but not for long on NVML: a thread that is stuck there is left to
  /// end by itself.
  void stop() noexcept {
    if (is_forked()) return;
    // Each time: the callback may have stopped the watch, and still be running.
    watcher_->stop_telling();
    if (stopped_.exchange(true)) return;
    const bool from_callback = pthread_equal(thread_, pthread_self()) != 0;
    if (watcher_->has_finished(std::chrono::milliseconds(from_callback ? 0 : 200))) {
      pthread_join(thread_, nullptr);
    } else {
      pthread_detach(thread_);
    }
  }

 private:
  GPUGUARD_DETAIL_RAISES static snapshot chosen_gpus(const watch_options& options, source_location where) {
    int count = 0;
    detail::require(
        {detail::may_call_cuda() ? detail::driver().init(0) : detail::cu::not_initialized, "cuInit"}, where);
    detail::note_cuda_started();
    detail::require({detail::driver().device_count(&count), "cuDeviceGetCount"}, where);
    for (const int ordinal : options.devices) {
      if (ordinal < 0 || ordinal >= count)
        detail::reject(detail::cat("cannot watch GPU ", ordinal, ": CUDA sees ", count), where);
    }
    snapshot host = detail::begin_snapshot();
    host.devices = detail::probe_cuda_devices({options.devices, options.all_devices}, count);
    return host;
  }

  [[nodiscard]] bool is_forked() const { return generation_ != detail::process().generation; }

  __attribute__((noinline, cold)) GPUGUARD_DETAIL_RAISES void raise() const {
    gpuguard::report now = report();
    if (!now.ok()) detail::throw_or_exit(preflight_error(std::move(now)));
  }

  std::shared_ptr<detail::watcher> watcher_;
  pthread_t thread_{};
  std::atomic<bool> stopped_{false};
  unsigned generation_ = detail::process().generation;
};

}}  // namespace gpuguard::v1
