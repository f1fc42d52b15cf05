#pragma once

#include <unistd.h>

#include <cstdint>
#include <mutex>
#include <vector>

#include <gpuguard/detail/timing/merged_tree.hpp>
#include <gpuguard/detail/timing/registry.hpp>
#include <gpuguard/detail/timing/sensor_history.hpp>
#include <gpuguard/timing/timings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Polls rather than blocks: holding a log's lock while waiting would stall that thread's timers.
__attribute__((cold)) inline void wait_for_pending_scopes() {
  for (thread_log* log : registry().logs()) {
    std::unique_lock lock(log->mutex);
    const std::uint64_t last = log->issued();
    for (log->read_out(); log->has_pending_up_to(last) && log->may_read_out(); log->read_out()) {
      lock.unlock();
      constexpr unsigned pause_us = 100;
      ::usleep(pause_us);
      lock.lock();
    }
    const std::vector<replay_watch> replays =
        log->may_read_out() ? log->replay_watches() : std::vector<replay_watch>();
    lock.unlock();
    for (const replay_watch& watch : replays) watch.wait();
  }
}

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE void collect_timings() noexcept {
  for (detail::thread_log* log : detail::registry().logs()) {
    const std::lock_guard lock(log->mutex);
    log->read_out();
    log->poll_replays();
  }
}

GPUGUARD_DETAIL_INLINE timing_report timings(pending_work pending) {
  if (pending == pending_work::wait) detail::wait_for_pending_scopes();
  collect_timings();
  return detail::timings_read_so_far();
}

GPUGUARD_DETAIL_INLINE void reset_timings() noexcept {
  // The trace points to them until it is reset too.
  const detail::scopes_in_use in_use;
  ++detail::registry().resets;
  for (detail::thread_log* log : detail::registry().logs()) {
    const std::lock_guard lock(log->mutex);
    log->reset();
  }
  detail::shared_until_fork<detail::trace_log>().reset();
  detail::shared_until_fork<detail::sensor_history>().reset();
}

GPUGUARD_DETAIL_END_INTERFACE
