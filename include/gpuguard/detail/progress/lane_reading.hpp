#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include <gpuguard/detail/host/driver_probe.hpp>
#include <gpuguard/detail/progress/marker_board.hpp>
#include <gpuguard/detail/progress/progress_wording.hpp>
#include <gpuguard/detail/sorting.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Returns the board's count of moves. Hold its mutex.
inline std::uint64_t catch_up(marker_board& board) {
  for (marker_lane& lane : board.lanes) {
    if (lane.catch_up()) ++board.moves;
  }
  return board.moves;
}

/// What has finished and what has not. Hold the board's mutex.
__attribute__((cold)) inline progress_state read_lanes(const marker_board& board) {
  progress_state state;
  std::vector<const marker_lane*> held_up;
  const marker_lane* latest = nullptr;
  bool is_in_graph = false;
  for (const marker_lane& lane : board.lanes) {
    if (lane.fault != 0) state.fault = lane.fault;
  }
  for (const marker_lane& lane : board.lanes) {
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
    if (lane.capture != 0) return sort_key{0, -number(lane.passed)};
    return lane.ahead.empty() ? sort_key{2, number(lane.open.back())}
                              : sort_key{1, number(lane.ahead.front())};
  };
  constexpr std::size_t most_listed = 16;
  for (const std::size_t place :
       sorted_positions(held_up.size(), [&](std::size_t a, std::size_t b) { return order(a) < order(b); })) {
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
__attribute__((cold)) inline void ask_driver(marker_board& board) {
  const std::lock_guard no_stream_ends(board.asking);
  const capture_safe_scope capture_safe;
  std::vector<marker_lane*> asked;
  std::unique_lock lock(board.mutex);
  for (marker_lane& lane : board.lanes) {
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

/// For the message of a CUDA call that has failed with `code`, in the calling thread's context.
__attribute__((cold)) inline std::string trace_fault(int code) {
  marker_board& board = markers();
  CUctx_st* current = nullptr;
  driver().context_current(&current);
  const std::lock_guard lock(board.mutex);
  catch_up(board);
  bool is_marked = false;
  for (marker_lane& lane : board.lanes) {
    if (lane.owner.handle != current) continue;
    lane.fault = code;
    lane.is_busy = is_marked = true;
  }
  return is_marked ? "; the GPU stopped " + fault_position_text(read_lanes(board)) : "";
}

GPUGUARD_DETAIL_END_INTERNAL
