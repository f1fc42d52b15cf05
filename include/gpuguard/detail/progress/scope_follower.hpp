#pragma once

#include <pthread.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>

#include <gpuguard/detail/new_shared.hpp>
#include <gpuguard/detail/process/fault_tracer.hpp>
#include <gpuguard/detail/progress/awake_clock.hpp>
#include <gpuguard/detail/progress/lane_reading.hpp>
#include <gpuguard/detail/system/threads.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Reads the markers into a `progress_state`. Scopes are marked from the start of the first follower to the
/// stop of the last.
class scope_follower {
 public:
  explicit scope_follower(std::chrono::milliseconds limit) : limit_(limit) {}

  void start() {
    const std::lock_guard lock(board_.mutex);
    moves_seen_ = catch_up(board_);
    ++board_.followers;
    shared<timing_switches>().markers = &board_;
    shared_until_fork<fault_tracer>().trace = trace_fault;
  }

  void stop() {
    const std::lock_guard lock(board_.mutex);
    if (--board_.followers > 0) return;
    shared<timing_switches>().markers = nullptr;
    shared_until_fork<fault_tracer>().trace = nullptr;
  }

  /// Since the last `look`. Any thread may ask.
  bool has_moved() {
    const std::lock_guard lock(board_.mutex);
    return catch_up(board_) != moves_seen_;
  }

  /// Call it once an `awake_clock::tick`, from one thread.
  __attribute__((cold)) progress_state look() {
    clock_.advance();
    if (has_launched_ && !is_examined_ && clock_.now() - moved_at_ >= limit_ && !has_moved()) {
      ask_without_getting_stuck();
      is_examined_ = true;
    }
    const std::lock_guard lock(board_.mutex);
    if (const std::uint64_t moves = catch_up(board_); moves != moves_seen_) {
      moves_seen_ = moves;
      moved_at_ = clock_.now();
      has_launched_ = true;
      is_examined_ = false;
    }
    progress_state state = read_lanes(board_);
    state.has_launched = has_launched_;
    state.quiet = clock_.now() - moved_at_;
    state.limit = limit_;
    state.is_examined = is_examined_;
    return state;
  }

 private:
  void ask_without_getting_stuck() {
    const auto answered = new_shared<waitable_flag>();
    const auto ask = [&board = board_, answered] {
      ask_driver(board);
      answered->raise();
    };
    run_or_tell([&] { pthread_detach(start_named_thread("gpuguard-ask", ask, call_site())); },
                [](const char*) {});
    answered->wait_for(2 * awake_clock::tick);
  }

  const std::chrono::milliseconds limit_;
  marker_board& board_ = markers();
  /// The board's mutex guards it.
  std::uint64_t moves_seen_ = 0;
  awake_clock clock_;
  std::chrono::milliseconds moved_at_{0};
  bool has_launched_ = false;
  bool is_examined_ = false;
};

GPUGUARD_DETAIL_END_INTERNAL
