#pragma once

#include <unistd.h>

#include <gpuguard/detail/timing/merged_tree.hpp>
#include <gpuguard/detail/timing/registry.hpp>

namespace gpuguard { inline namespace v1 {

/// Whether a report waits for scopes whose GPU work has not finished.
enum class pending_work { wait, leave };

/// Reads out every scope that has finished, and the latest replay of each graph. It never waits for the GPU.
inline void collect_timings() noexcept {
  for (detail::thread_log* log : detail::registry().logs()) {
    const std::lock_guard lock(log->mutex);
    log->read_out();
    log->poll_replays();
  }
}

namespace detail {

/// Polls rather than blocks: holding a log's lock while waiting would stall that thread's timers.
inline void wait_for_pending_scopes() {
  for (thread_log* log : registry().logs()) {
    std::unique_lock lock(log->mutex);
    const std::uint64_t last = log->issued();
    for (log->read_out(); log->has_pending_up_to(last) && may_call_cuda(); log->read_out()) {
      lock.unlock();
      constexpr unsigned pause_us = 100;
      ::usleep(pause_us);
      lock.lock();
    }
    const std::vector<replay_watch> replays = log->replay_watches();
    lock.unlock();
    for (const replay_watch& watch : replays) watch.wait();
  }
}

}  // namespace detail

/// Everything measured so far, by every thread and module of the process. Scopes that are still open are left
/// out.
[[nodiscard]] inline timing_report timings(pending_work pending = pending_work::wait) {
  if (pending == pending_work::wait) detail::wait_for_pending_scopes();
  collect_timings();
  detail::merged_tree tree;
  for (detail::thread_log* log : detail::registry().logs()) {
    const std::lock_guard lock(log->mutex);
    tree.add(*log);
  }
  timing_report report = tree.report();
  report.throttling = detail::shared_until_fork<detail::sensor_history>().times();
  return report;
}

/// Forgets all measurements, pending ones and the trace included. Each scope's next call is its warm-up
/// again.
inline void reset_timings() noexcept {
  for (detail::thread_log* log : detail::registry().logs()) {
    const std::lock_guard lock(log->mutex);
    log->reset();
  }
  detail::shared_until_fork<detail::trace_log>().reset();
  detail::shared_until_fork<detail::sensor_history>().reset();
}

}}  // namespace gpuguard::v1
