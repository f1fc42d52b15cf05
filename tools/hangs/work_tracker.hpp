#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include <gpuguard/watch.hpp>
#include <gpuguard/detail/watch/progress_rules.hpp>
#include <gpuguard/detail/watch/scope_follower.hpp>

#include "pulse/known_kernels.hpp"

namespace hangs {

struct stream_key {
  CUctx_st* context = nullptr;
  cudaStream_t handle = nullptr;
  /// Each thread's default stream has the same handle. It is 0 for any other stream.
  std::uint32_t thread = 0;

  bool operator==(const stream_key& other) const {
    return context == other.context && handle == other.handle && thread == other.thread;
  }
};

/// What has been launched, what has finished, and for how long nothing has. Any thread may call it.
///
/// It records an event without timing behind a launch. That gives the GPU nothing to do, and the first event
/// that is not ready follows the kernel that is stuck. Kernels that always end share one in a group.
class work_tracker {
 public:
  /// Gives the number by which profilers know a stream.
  using stream_numbering = std::uint32_t (*)(const stream_key&);

  work_tracker(std::chrono::milliseconds hang_after, stream_numbering number_of);

  /// It is for the thread that has made the launch. One that `blocks` is added before it is made.
  void add_launch(const stream_key& stream, const pulse::known_kernel& kernel, bool blocks);
  /// A copy or a memset has been queued. They are not followed, so only a wait shows that one has finished.
  void add_copy(bool has_finished);
  /// The number of launches so far, for `end_wait`.
  [[nodiscard]] std::uint64_t launches();
  /// A wait has returned without an error. Without a handle it was for the whole context, and without a
  /// context for an event.
  void end_wait(std::uint64_t launches_before, const stream_key& waited_for);
  void note_fault(int code);
  /// Call it before the context is destroyed, with its events.
  void forget(CUctx_st* context);

  /// Asks the driver how far each stream has come, which may never return.
  void poll();
  /// Call it once an `awake_clock::tick`. Before its first launch, a process is late only for as long as
  /// one CUDA call has lasted.
  void advance(std::chrono::milliseconds longest_call);

  /// It has no threads. `is_examined` says that they are due to be read.
  gpuguard::detail::progress_state state(bool is_host_waiting);

 private:
  struct launch {
    const pulse::known_kernel* kernel;
    std::uint64_t number;
    /// Null if a later launch's stands for it.
    cudaEvent_t event;
  };

  struct lane {
    stream_key stream;
    std::uint32_t number = 0;
    std::deque<launch> queue = {};
    std::size_t events = 0;
    unsigned since_event = 0;
    std::size_t since_look = 0;
    std::uint64_t looked_at = 0;
    bool has_finished = false;
    /// At the latest look, only the newest event was still ahead.
    bool has_kept_up = false;
  };

  struct finished {
    const pulse::known_kernel* kernel = nullptr;
    std::uint64_t launch = 0;
    std::uint32_t stream = 0;
  };

  static constexpr unsigned largest_group = 64;

  /// The latest stream's launches that need no event. They are noted without the lock, which would cost more
  /// than all the rest. So threads that launch at once may lose a few, or put one in the other's lane.
  struct open_group {
    std::atomic<CUctx_st*> context{nullptr};
    std::atomic<cudaStream_t> handle{nullptr};
    /// These three count on from group to group. `taken` are in their lanes, and it needs the lock.
    std::atomic<std::uint64_t> noted{0};
    std::atomic<std::uint64_t> end{0};
    std::uint64_t taken = 0;
    std::array<std::atomic<const pulse::known_kernel*>, largest_group> kernels{};
  };

  /// It also brings the open group's launches into their lane.
  std::unique_lock<std::mutex> lock_and_catch_up();
  void catch_up();
  void open_group_in(const lane& own);
  [[nodiscard]] unsigned room_in_group(const lane& own) const;
  lane& lane_of(const stream_key& stream);
  void add_under_lock(const stream_key& stream, const pulse::known_kernel& kernel, bool blocks);
  void add_with_event(const stream_key& stream, const pulse::known_kernel& kernel,
                      std::unique_lock<std::mutex>& lock);
  void enqueue(lane& own, const pulse::known_kernel& kernel, cudaEvent_t event);
  void note_work();
  void finish_through(lane& own, std::uint64_t number);
  void finish_ready(const stream_key& stream, const std::vector<launch>& with_events,
                    unsigned contexts_ended);
  void list_suspects(gpuguard::detail::progress_state& state) const;
  void list_heads(gpuguard::detail::progress_state& state, bool is_host_waiting) const;

  const std::chrono::milliseconds hang_after_;
  const stream_numbering number_of_;
  const unsigned small_group_;
  const unsigned large_group_;
  /// It keeps a context from going while `poll` asks about its events.
  std::timed_mutex polling_;
  std::atomic<unsigned> contexts_ended_{0};
  /// No call into the driver is made under it.
  std::mutex mutex_;
  gpuguard::detail::awake_clock clock_;
  std::chrono::milliseconds moved_at_{0};

  std::list<lane> lanes_;
  std::map<CUctx_st*, std::vector<cudaEvent_t>> spare_events_;
  std::size_t events_ahead_ = 0;
  open_group group_;
  std::uint64_t launches_ = 0;
  std::uint64_t launches_before_wait_ = 0;
  bool has_launched_ = false;
  bool has_new_copies_ = false;
  finished last_;
  std::optional<int> fault_;
};

}  // namespace hangs
