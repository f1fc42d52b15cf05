// Following processes, and ending a tree of them.

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <gpuguard/detail/base/processes.hpp>

namespace common {

using gpuguard::detail::look_up_process;
using gpuguard::detail::process_entry;

/// `start` tells the process from a later one with the same id.
bool has_ended(int id, std::uint64_t start);

inline bool is_gone(int id) { return look_up_process(id).value_or(process_entry{'Z'}).state == 'Z'; }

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
