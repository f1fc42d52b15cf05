// Reading the marks, to learn where each stream has got to.

#pragma once

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/process_state.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/threads.hpp>
#include <gpuguard/detail/checks/gpu_probe.hpp>
#include <gpuguard/detail/watch/markers.hpp>
#include <gpuguard/detail/watch/progress_rules.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Counts only the time in which the process runs, so that one which was suspended does not seem to have
/// hung.
class awake_clock {
 public:
  static constexpr std::chrono::milliseconds tick{200};

  /// Call it about once a `tick`.
  void advance() {
    const auto now = std::chrono::steady_clock::now();
    awake_ += std::min<std::chrono::nanoseconds>(now - std::exchange(advanced_, now), 3 * tick);
  }

  [[nodiscard]] std::chrono::milliseconds now() const {
    return std::chrono::duration_cast<std::chrono::milliseconds>(awake_);
  }

 private:
  std::chrono::steady_clock::time_point advanced_ = std::chrono::steady_clock::now();
  std::chrono::nanoseconds awake_{0};
};

/// Returns the registry's count of moves. Hold its mutex.
inline std::uint64_t catch_up(marker_registry& all_markers) {
  for (marker_lane& lane : all_markers.lanes) {
    if (lane.catch_up()) ++all_markers.moves;
  }
  return all_markers.moves;
}

/// What has finished and what has not. Hold the registry's mutex.
__attribute__((cold)) inline progress_state read_lanes(const marker_registry& all_markers) {
  progress_state state;
  std::vector<const marker_lane*> held_up;
  const marker_lane* latest = nullptr;
  bool is_in_graph = false;
  for (const marker_lane& lane : all_markers.lanes) {
    if (lane.fault != 0) state.fault = lane.fault;
  }
  for (const marker_lane& lane : all_markers.lanes) {
    // Other contexts go on after a fault.
    if (state.fault && lane.fault == 0) continue;
    if (lane.is_behind() || (lane.is_busy && !lane.open.empty())) held_up.push_back(&lane);
    is_in_graph = is_in_graph || (lane.capture != 0 && lane.is_behind());
    if (lane.last_end.is_end && (latest == nullptr || lane.last_end.number > latest->last_end.number))
      latest = &lane;
  }
  if (latest != nullptr) state.last_finished = latest->item_for(latest->last_end.own);
  // A graph's scope is more exact than the one that launched the graph, and an inner one than an outer. Of
  // two streams, the one that waits for the other was given its next marker later.
  const auto order = [&held_up](std::size_t place) {
    const marker_lane& lane = *held_up[place];
    const auto number = [](const marker& each) { return static_cast<std::int64_t>(each.number); };
    if (lane.capture != 0) return stdx::sort_key{0, -number(lane.passed)};
    return lane.ahead.empty() ? stdx::sort_key{2, number(lane.open.back())}
                              : stdx::sort_key{1, number(lane.ahead.front())};
  };
  constexpr std::size_t most_listed = 16;
  for (const std::size_t place : stdx::sorted_positions(
           held_up.size(), [&](std::size_t a, std::size_t b) { return order(a) < order(b); })) {
    const gpu_item item = held_up[place]->position();
    const bool is_round_first =
        is_in_graph && !state.unfinished.empty() &&
        (item.is_ahead || starts_with(state.unfinished.front().name, item.name + "/"));
    if (!is_round_first && ++state.unfinished_count <= most_listed) state.unfinished.push_back(item);
  }
  return state;
}

/// Where the host has not left a scope, its markers cannot tell a stuck kernel from a stuck host. Nor do they
/// show a fault or a reset. So this asks the driver, which may never answer.
__attribute__((cold)) inline void ask_driver(marker_registry& all_markers) {
  const std::lock_guard no_stream_ends(all_markers.asking);
  const capture_safe_scope capture_safe;
  std::vector<marker_lane*> asked;
  std::unique_lock lock(all_markers.mutex);
  for (marker_lane& lane : all_markers.lanes) {
    lane.is_busy = false;
    lane.is_being_asked = !lane.open.empty() || lane.is_behind();
    if (lane.is_being_asked) asked.push_back(&lane);
  }
  for (marker_lane* lane : asked) {
    const bool has_stream = !lane->open.empty() && lane->capture == 0 && lane->stream != cudaStreamPerThread;
    cudaStream_t stream = lane->stream;
    lock.unlock();
    const bool is_alive = lane->owner.alive();
    int answer = cu::success;
    if (is_alive) {
      const context_scope current(lane->owner);
      answer = has_stream && capture_state_of(stream) == capture_state::none
                   ? driver().stream_query(stream)
                   : lasting_error_of(lane->owner).value_or(cu::success);
    }
    lock.lock();
    if (!is_alive) lane->forget_work();
    if (cu::is_lasting(answer)) lane->fault = answer;
    lane->is_busy = answer == cu::not_ready || cu::is_lasting(answer);
    lane->is_being_asked = false;
  }
}

/// It adds to the message of a CUDA call that has failed with `code`, in the calling thread's context.
__attribute__((cold)) inline std::string trace_fault(int code) {
  marker_registry& all_markers = markers();
  CUctx_st* current = nullptr;
  driver().context_current(&current);
  const std::lock_guard lock(all_markers.mutex);
  catch_up(all_markers);
  bool is_marked = false;
  for (marker_lane& lane : all_markers.lanes) {
    if (lane.owner.handle != current) continue;
    lane.fault = code;
    lane.is_busy = is_marked = true;
  }
  return is_marked ? "; the GPU stopped " + fault_position_text(read_lanes(all_markers)) : "";
}

/// Reads the markers into a `progress_state`. Scopes are marked from the start of the first follower to the
/// stop of the last.
class scope_follower {
 public:
  explicit scope_follower(std::chrono::milliseconds limit) : limit_(limit) {}

  void start() {
    const std::lock_guard lock(markers_.mutex);
    moves_seen_ = catch_up(markers_);
    ++markers_.followers;
    shared<timing_switches>().markers = &markers_;
    shared_until_fork<fault_tracer>().trace = trace_fault;
  }

  void stop() {
    const std::lock_guard lock(markers_.mutex);
    if (--markers_.followers > 0) return;
    shared<timing_switches>().markers = nullptr;
    shared_until_fork<fault_tracer>().trace = nullptr;
  }

  /// Since the last `look`. Any thread may ask.
  bool has_moved() {
    const std::lock_guard lock(markers_.mutex);
    return catch_up(markers_) != moves_seen_;
  }

  /// Call it once an `awake_clock::tick`, from one thread.
  __attribute__((cold)) progress_state look() {
    clock_.advance();
    if (has_launched_ && !is_examined_ && clock_.now() - moved_at_ >= limit_ && !has_moved()) {
      ask_without_getting_stuck();
      is_examined_ = true;
    }
    const std::lock_guard lock(markers_.mutex);
    if (const std::uint64_t moves = catch_up(markers_); moves != moves_seen_) {
      moves_seen_ = moves;
      moved_at_ = clock_.now();
      has_launched_ = true;
      is_examined_ = false;
    }
    progress_state state = read_lanes(markers_);
    state.has_launched = has_launched_;
    state.quiet = clock_.now() - moved_at_;
    state.limit = limit_;
    state.is_examined = is_examined_;
    return state;
  }

 private:
  void ask_without_getting_stuck() {
    const auto answered = stdx::make_shared<waitable_flag>();
    const auto ask = [&all_markers = markers_, answered] {
      ask_driver(all_markers);
      answered->raise();
    };
    run_or_tell([&] { pthread_detach(start_named_thread("gpuguard-ask", ask, call_site())); },
                [](const char*) {});
    answered->wait_for(2 * awake_clock::tick);
  }

  const std::chrono::milliseconds limit_;
  marker_registry& markers_ = markers();
  /// The registry's mutex guards it.
  std::uint64_t moves_seen_ = 0;
  awake_clock clock_;
  std::chrono::milliseconds moved_at_{0};
  bool has_launched_ = false;
  bool is_examined_ = false;
};

GPUGUARD_DETAIL_END_INTERNAL
