// Knowing when the GPU has finished with a block.

#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include <gpuguard/memory.hpp>

#include <gpuguard/detail/base/events.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/threads.hpp>
#include <gpuguard/detail/memory/pinned_pages.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

using completion_word = std::atomic<std::uint32_t>;

/// A word of host memory that the GPU writes when a stream has got past a point. Unlike an event, it can
/// still be read after a fault, after a reset and once CUDA has shut down.
struct completion_flag {
  /// It is used again once no flag refers to it.
  std::shared_ptr<completion_word> word;
  std::uint32_t number = 0;

  [[nodiscard]] bool has_arrived() const { return word && word->load(std::memory_order_acquire) == number; }
};

class completion_flag_pool {
 public:
  static constexpr const char* shared_name = "completion flags";

  /// If CUDA refuses, it never arrives. `owner` must be current, and `stream` not be captured.
  completion_flag request(const context& owner, cudaStream_t stream) {
    completion_flag made = take(owner);
    void* on_device = nullptr;
    if (made.word && driver().host_device_pointer(&on_device, made.word.get(), 0) == cu::success) {
      driver().stream_write_word(stream, on_device, made.number, 0);
    }
    return made;
  }

 private:
  /// Each context has its own: a reset unpins them under any other context that would write there.
  struct words {
    std::vector<std::shared_ptr<completion_word>> all;
    std::size_t next = 0;
    bool was_refused = false;
  };

  completion_flag take(const context& owner) {
    const std::lock_guard lock(mutex_);
    words& own = by_context_[owner.id];
    for (std::size_t tried = 0; tried < own.all.size() || add_page(own); ++tried) {
      const std::shared_ptr<completion_word>& word = own.all[own.next++ % own.all.size()];
      // The number is never 0, which a new page holds.
      if (word.use_count() == 1) return {word, issued_ += 2};
    }
    return {};
  }

  static bool add_page(words& own) {
    std::byte* const page = own.was_refused ? nullptr : map_pages(page_size(), any_numa_node);
    own.was_refused =
        page == nullptr || driver().host_register(page, page_size(), cu::host_mapped) != cu::success;
    own.next = own.all.size();
    for (std::size_t at = 0; at < page_size() && !own.was_refused; at += sizeof(completion_word)) {
      own.all.emplace_back(reinterpret_cast<completion_word*>(page + at), [](completion_word*) {});
    }
    return !own.was_refused;
  }

  std::mutex mutex_;
  std::map<driver_api::id, words> by_context_;
  std::uint32_t issued_ = 1;
};

/// Remembers the GPU work in flight on one block of host memory, until it is known to have finished.
/// Thread-safe.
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
    if (!status.failed() && !capturing) status = order_after_conflicts(stream, next);
    if (!status.failed()) status = issue();
    if (status.failed()) return status;
    if (access == gpu_access::writes && !capturing)
      next.proof = shared_until_fork<completion_flag_pool>().request(next.owner, stream);
    status = {
        driver().event_record_with_flags(next.done.get(), stream, capturing ? cu::event_record_external : 0),
        "cuEventRecord"};
    if (status.failed()) {
      if (capturing || driver().stream_synchronize(stream) == cu::success) return status;
      next.unrecorded = status.code;
    }
    // A write has been ordered behind everything, so it stands for all of it.
    if (access == gpu_access::writes && !capturing && !status.failed()) {
      forget_if([&](const use& old) { return !old.graph && old.owner.id == next.owner.id; });
    }
    if (capturing) next.graph = graph_lifetime(stream);
    uses_.push_back(std::move(next));
    update_flags();
    return status;
  }

  /// It notes work that the application has put on `stream` itself.
  call_status note(cudaStream_t stream, gpu_access access) {
    return track(stream, access, [] { return call_status{}; });
  }

  /// Waits until the GPU has stopped writing, or with `for_readers_too`, has stopped altogether. Work that
  /// was cut short fails each time. It works in an exit handler too, which may be saving the data.
  call_status wait(bool for_readers_too) {
    if (*block_.inherited) return {cu::not_initialized, "using pinned memory"};
    std::unique_lock lock(mutex_);
    if (mutex_.was_interrupted()) return {cu::deinitialized, "waiting for a copy that a signal interrupted"};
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

  /// Whether `wait` would return at once, be it with an error. It never waits.
  [[nodiscard]] bool idle() {
    if (!maybe_in_use() || *block_.inherited) return true;
    const std::unique_lock lock(mutex_, std::try_to_lock);
    return lock && (mutex_.was_interrupted() || forget_finished());
  }

  /// Whether the memory may go to someone else: nothing may be in flight, and no living graph refers to it.
  [[nodiscard]] bool released() {
    if (!may_call_cuda() || !idle()) return !maybe_in_use();
    if (maybe_in_use()) forget_lost_work();
    return !maybe_in_use();
  }

  /// Call it when the contents no longer depend on what a reset cut short.
  void forget_lost_work() {
    const std::lock_guard lock(mutex_);
    forget_if([](const use& each) { return !each.owner.exists(); });
  }

 private:
  struct use {
    context owner;
    shared_event done;
    gpu_access access = gpu_access::reads;
    /// It is set for captured work, where each launch of the graph records `done` anew.
    graph_lifetime graph;
    completion_flag proof;
    /// Why `done` stands for nothing.
    int unrecorded = cu::success;

    /// Success only if the work is known to have done its part.
    template <class Question>
    [[nodiscard]] int ask(const Question& question) const {
      // After a reset, nothing is left of where a read was going.
      int code = access == gpu_access::reads ? cu::success : cu::context_is_destroyed;
      if (owner.exists()) {
        const context_scope current(owner);
        const capture_safe_scope capture_safe;
        code = unrecorded != cu::success ? unrecorded : question(done.get());
      }
      return code != cu::success && code != cu::not_ready && proof.has_arrived() ? cu::success : code;
    }
    [[nodiscard]] bool cannot_run_again() const { return graph.ended() || !owner.exists(); }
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

  call_status order_after_conflicts(cudaStream_t stream, const use& next) const {
    const bool reads = next.access == gpu_access::reads;
    if (reads && !maybe_being_written()) return {};
    for (const use& earlier : uses_) {
      if (reads && earlier.access == gpu_access::reads) continue;
      // Within one context, the fault that stops the one stops the other.
      if (earlier.unrecorded != cu::success || earlier.owner.id != next.owner.id) {
        // What never arrived may be overwritten, but not be passed on.
        const int code = earlier.ask(driver().event_query);
        if (code == cu::success || (!reads && !earlier.owner.exists())) continue;
        if (code != cu::not_ready) return {code, "an earlier copy"};
      }
      if (const int code = driver().stream_wait_event(stream, earlier.done.get(), 0)) {
        return {code, "cuStreamWaitEvent"};
      }
    }
    return {};
  }

  /// Returns whether nothing is still running.
  bool forget_finished() {
    bool running = false;
    forget_if([&running](const use& each) {
      const int code = each.ask(driver().event_query);
      running = running || code == cu::not_ready;
      return code == cu::success && each.cannot_run_again();
    });
    return !running;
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
    stdx::erase_if(uses_, retire);
    update_flags();
  }

  void update_flags() {
    block_.in_use.store(!uses_.empty(), std::memory_order_release);
    block_.being_written.store(
        stdx::any_of(uses_, [](const use& each) { return each.access == gpu_access::writes; }),
        std::memory_order_release);
  }

  block_handle& block_;
  interruptible_mutex mutex_;
  std::vector<use> uses_;
  std::vector<use> spare_;
  std::size_t tidy_at_ = 4;
};

GPUGUARD_DETAIL_END_INTERNAL
