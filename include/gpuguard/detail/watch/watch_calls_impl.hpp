#pragma once

#include <chrono>
#include <memory>
#include <utility>
#include <vector>

#include <gpuguard/detail/driver/context.hpp>
#include <gpuguard/detail/host/gpu_probe.hpp>
#include <gpuguard/detail/watch/watch_calls.hpp>
#include <gpuguard/detail/watch/watcher.hpp>
#include <gpuguard/preflight/preflight_error.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

inline snapshot chosen_gpus(const watch_options& options, call_site where) {
  int count = 0;
  require({may_call_cuda() ? driver().init(0) : cu::not_initialized, "cuInit"}, where);
  note_cuda_started();
  require({driver().device_count(&count), "cuDeviceGetCount"}, where);
  for (const int ordinal : options.devices) {
    if (ordinal < 0 || ordinal >= count)
      reject(cat("cannot watch GPU ", ordinal, ": CUDA sees ", count), where);
  }
  snapshot host = begin_snapshot();
  host.devices = probe_cuda_devices({options.devices, options.all_devices}, count);
  return host;
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_LINKED {

GPUGUARD_DETAIL_INLINE std::shared_ptr<watch_handle> make_watch(watch_options options, change_marker mark,
                                                                call_site where) {
  using namespace std::chrono_literals;
  if (options.interval < 10ms || options.quiet_time < 2s || options.quiet_time / 4 < options.interval) {
    reject(
        "a watch needs an interval of 10 ms or more, and a quiet_time of at least four intervals and two "
        "seconds",
        where);
  }
  if (options.fail_after < 0s) reject("a watch's fail_after cannot be negative", where);
  snapshot host = chosen_gpus(options, where);
  return std::make_shared<watcher>(std::move(options), std::move(host), mark);
}

GPUGUARD_DETAIL_INLINE void start_watch(const std::shared_ptr<watch_handle>& watch, call_site where) {
  watcher::start(std::static_pointer_cast<watcher>(watch), where);
}

GPUGUARD_DETAIL_INLINE bool is_inherited(const watch_handle& watch) noexcept {
  return static_cast<const watcher&>(watch).is_inherited();
}

GPUGUARD_DETAIL_INLINE void stop_watch(watch_handle& watch) noexcept {
  if (!is_inherited(watch)) static_cast<watcher&>(watch).stop();
}

GPUGUARD_DETAIL_INLINE report latest_report(watch_handle& watch) {
  return is_inherited(watch) ? report() : static_cast<watcher&>(watch).latest();
}

GPUGUARD_DETAIL_INLINE std::vector<throttled_time> throttled_times(watch_handle& watch) {
  return is_inherited(watch) ? std::vector<throttled_time>() : static_cast<watcher&>(watch).times();
}

GPUGUARD_DETAIL_INLINE void raise_watch_failure(watch_handle& watch, call_site where) {
  report now = latest_report(watch);
  if (!now.ok()) throw_or_exit(preflight_error(std::move(now)), where);
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_LINKED
