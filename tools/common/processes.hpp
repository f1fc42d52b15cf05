// What /proc says of processes, and ending a tree of them.

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace common {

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

/// A thread that is asleep, stopped or gone is not running.
inline bool is_running(std::uint32_t thread) {
  return look_up_process(static_cast<int>(thread)).value_or(process_entry()).state == 'R';
}

/// Nearest first.
std::vector<int> ancestors_of(int id);

/// Those of them that live, and all below them.
std::vector<int> with_descendants(const std::vector<int>& roots);

/// A forked worker has only its parent's, which it cannot use.
bool has_own_cuda_context(int id);

/// Sends SIGTERM to these processes and all below them, and after five seconds SIGKILL to those that are
/// left.
void end_with_descendants(const std::vector<int>& roots);

}  // namespace common
