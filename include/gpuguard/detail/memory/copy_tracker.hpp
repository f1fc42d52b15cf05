#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <utility>
#include <vector>

#include <gpuguard/detail/driver/event.hpp>
#include <gpuguard/detail/driver/graph_lifetime.hpp>
#include <gpuguard/detail/memory/block_handle.hpp>
#include <gpuguard/memory/gpu_access.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

/// Remembers the GPU work in flight on one block of host memory. Thread-safe.
class copy_tracker {
 public:
  /// It keeps the flags of `block` up to date.
  explicit copy_tracker(block_handle& block) : block_(block) {}

  [[nodiscard]] bool maybe_in_use() const { return block_.in_use.load(std::memory_order_acquire); }
  [[nodiscard]] bool maybe_being_written() const {
    return block_.being_written.load(std::memory_order_acquire);
  }

  /// Runs `issue`, which puts work on `stream`, behind any earlier work that it conflicts with, and remembers
  /// it.
  template <class Issue>
  call_status track(cudaStream_t stream, gpu_access access, Issue&& issue) {
    use next;
    next.access = access;
    call_status status = find_context(stream, next.owner);
    if (status.failed()) return status;
    const context_scope current(next.owner);
    const std::lock_guard lock(mutex_);
    const bool capturing = capture_state_of(stream) == capture_state::capturing;
    const capture_safe_scope capture_safe;
    if (uses_.size() >= tidy_at_) {
      forget_finished();
      tidy_at_ = 2 * uses_.size() + 4;
    }

    // The event comes first: once the work is issued, there must be a way to wait for it.
    status = take_event(next);
    if (!status.failed() && !capturing) status = order_after_conflicts(stream, access);
    if (!status.failed()) status = issue();
    if (status.failed()) return status;
    status = {
        driver().event_record_with_flags(next.done.get(), stream, capturing ? cu::event_record_external : 0),
        "cuEventRecord"};
    if (status.failed()) {
      if (!capturing) driver().stream_synchronize(stream);
      return status;
    }
    // A write has been ordered behind everything, so it stands for all of it.
    if (access == gpu_access::writes && !capturing) {
      forget_if([&](const use& old) { return !old.graph && old.owner.id == next.owner.id; });
    }
    if (capturing) next.graph = graph_lifetime(stream);
    uses_.push_back(std::move(next));
    update_flags();
    return status;
  }

  /// For work that the application has put on `stream` itself.
  call_status note(cudaStream_t stream, gpu_access access) {
    return track(stream, access, [] { return call_status{}; });
  }

  /// Waits until the GPU has stopped writing, or with `for_readers_too`, has stopped altogether.
  call_status wait(bool for_readers_too) {
    if (!may_call_cuda()) return {};
    std::unique_lock lock(mutex_);
    std::vector<use> earlier = uses_;
    // Other threads may start copies meanwhile.
    lock.unlock();
    call_status failure;
    for (const use& each : earlier) {
      if (!for_readers_too && each.access == gpu_access::reads) continue;
      if (const int code = each.ask(driver().event_synchronize)) failure = {code, "waiting for a copy"};
    }
    earlier.clear();
    lock.lock();
    forget_finished();
    return failure;
  }

  /// Whether nothing is in flight. It never waits.
  [[nodiscard]] bool idle() {
    if (!maybe_in_use()) return true;
    const std::unique_lock lock(mutex_, std::try_to_lock);
    return may_call_cuda() && lock && forget_finished();
  }

  /// Whether the memory may go to someone else: nothing is in flight, and no living graph refers to it.
  [[nodiscard]] bool released() { return idle() && !maybe_in_use(); }

 private:
  struct use {
    context owner;
    shared_event done;
    gpu_access access = gpu_access::reads;
    /// Set for captured work: each launch of the graph records `done` anew.
    graph_lifetime graph;

    /// A reset has ended all of a context's work.
    template <class Question>
    [[nodiscard]] int ask(const Question& question) const {
      if (!owner.alive()) return cu::success;
      const context_scope current(owner);
      const capture_safe_scope capture_safe;
      return question(done.get());
    }
    [[nodiscard]] bool cannot_run_again() const { return graph.ended() || !owner.alive(); }
  };

  call_status take_event(use& next) {
    while (!spare_.empty()) {
      use old = std::move(spare_.back());
      spare_.pop_back();
      if (old.owner.id != next.owner.id) continue;
      next.done = std::move(old.done);
      return {};
    }
    return make_event(next.owner, cu::event_disable_timing, next.done);
  }

  call_status order_after_conflicts(cudaStream_t stream, gpu_access access) const {
    if (access == gpu_access::reads && !maybe_being_written()) return {};
    for (const use& earlier : uses_) {
      if ((access == gpu_access::reads && earlier.access == gpu_access::reads) || !earlier.owner.alive()) {
        continue;
      }
      if (const int code = driver().stream_wait_event(stream, earlier.done.get(), 0)) {
        return {code, "cuStreamWaitEvent"};
      }
    }
    return {};
  }

  /// Returns whether everything had finished. After a fault the context runs nothing more, which counts too.
  bool forget_finished() {
    bool all = true;
    forget_if([&all](const use& each) {
      const bool finished = each.ask(driver().event_query) != cu::not_ready;
      all = all && finished;
      return finished && each.cannot_run_again();
    });
    return all;
  }

  template <class Condition>
  void forget_if(Condition&& is_over) {
    constexpr std::size_t most_spare = 8;
    const auto retire = [&](use& each) {
      if (!is_over(each)) return false;
      // An event that another thread is waiting for must not be recorded anew.
      if (spare_.size() < most_spare && each.done.use_count() == 1) spare_.push_back(std::move(each));
      return true;
    };
    uses_.erase(std::remove_if(uses_.begin(), uses_.end(), retire), uses_.end());
    update_flags();
  }

  void update_flags() {
    block_.in_use.store(!uses_.empty(), std::memory_order_release);
    block_.being_written.store(std::any_of(uses_.begin(), uses_.end(),
                                           [](const use& each) { return each.access == gpu_access::writes; }),
                               std::memory_order_release);
  }

  block_handle& block_;
  std::mutex mutex_;
  std::vector<use> uses_;
  std::vector<use> spare_;
  std::size_t tidy_at_ = 4;
};

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
