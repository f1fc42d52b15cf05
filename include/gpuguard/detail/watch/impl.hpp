// The definitions for <gpuguard/watch.hpp>.

#pragma once

#include <cerrno>
#include <chrono>
#include <memory>
#include <utility>
#include <vector>

#include <gpuguard/watch.hpp>

#include <gpuguard/detail/base/context.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/checks/driver_rules.hpp>
#include <gpuguard/detail/checks/gpu_probe.hpp>
#include <gpuguard/detail/watch/watcher.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline snapshot chosen_gpus(const watch_options& options, call_site where) {
  if (!may_call_cuda()) require({cu::not_initialized, "cuInit"}, where);
  snapshot host = begin_snapshot();
  gpu_selection wanted{options.devices, options.all_devices};
  wanted.read_sensors = false;
  probe_gpus(wanted, requirements().probe_timeout, host);
  if (!host.driver.stuck_call.empty()) {
    throw_or_exit(error(diagnose_stuck_call(host.driver).summary, error_source::host, ETIMEDOUT), where);
  }
  require({host.driver.init_error.value_or(cu::success), "cuInit"}, where);
  const int count = host.driver.visible_gpus.value_or(0);
  for (const int ordinal : options.devices) {
    if (ordinal < 0 || ordinal >= count)
      reject(cat("cannot watch GPU ", ordinal, ": CUDA sees ", count), where);
  }
  return host;
}

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE void watch::start(watch_options options, detail::change_marker mark,
                                         detail::call_site where) {
  using namespace detail;
  using namespace std::chrono_literals;
  if (options.interval < 10ms || options.quiet_time < 2s || options.quiet_time / 4 < options.interval) {
    reject(
        "a watch needs an interval of 10 ms or more, and a quiet_time of at least four intervals and two "
        "seconds",
        where);
  }
  if (options.fail_after < 0s) reject("a watch's fail_after cannot be negative", where);
  if (options.hang_after != 0s && options.hang_after < 1s)
    reject("a watch's hang_after must be a second or more, or 0 for none", where);
  snapshot host = chosen_gpus(options, where);
  const auto made = stdx::make_shared<watcher>(std::move(options), std::move(host), mark);
  impl_ = std::reinterpret_pointer_cast<impl>(made);
  failing_ = &made->failing;
  // The threads start last, because `on_change` may use this object.
  watcher::start(made, where);
}

GPUGUARD_DETAIL_INLINE bool watch::is_inherited() const noexcept {
  return reinterpret_cast<detail::watcher&>(*impl_).is_inherited();
}

GPUGUARD_DETAIL_INLINE void watch::stop() noexcept {
  if (!is_inherited()) reinterpret_cast<detail::watcher&>(*impl_).stop();
}

GPUGUARD_DETAIL_INLINE report watch::report() const {
  return is_inherited() ? gpuguard::report() : reinterpret_cast<detail::watcher&>(*impl_).latest();
}

GPUGUARD_DETAIL_INLINE std::vector<throttled_time> watch::time_throttled() const {
  return is_inherited() ? std::vector<throttled_time>() : reinterpret_cast<detail::watcher&>(*impl_).times();
}

GPUGUARD_DETAIL_INLINE void watch::raise_failure(detail::call_site where) const {
  gpuguard::report now = report();
  if (!now.ok()) detail::throw_or_exit(preflight_error(std::move(now)), where);
}

GPUGUARD_DETAIL_END_INTERFACE
