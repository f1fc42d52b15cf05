#pragma once

// What /proc says of processes.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "saved_state.hpp"

namespace progress {

struct process_entry {
  /// The kernel's letter: R running, T stopped, Z ended.
  char state = 0;
  int parent = 0;
  std::uint64_t start = 0;
  /// It still runs its parent's program, as a data loader's worker does.
  bool is_fork = false;
};

/// `id` may be a thread's. Nothing if there is none.
std::optional<process_entry> look_up_process(int id);

/// `start` tells the process from a later one with the same id.
bool has_ended(int id, std::uint64_t start);

/// As opposed to asleep, stopped or gone.
inline bool is_running(std::uint32_t thread) {
  return look_up_process(static_cast<int>(thread)).value_or(process_entry()).state == 'R';
}

/// Nearest first.
std::vector<int> ancestors_of(int id);

/// `run` names the job. The process is taken for no rank.
process_identity identify_this_process(const std::string& run);

observed_state observe(saved_state state, wall_time now = wall_clock_now());

}  // namespace progress
