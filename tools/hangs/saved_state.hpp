#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/watch.hpp>
#include <gpuguard/detail/watch/progress_rules.hpp>

namespace hangs {

using wall_time = std::chrono::time_point<std::chrono::system_clock, std::chrono::milliseconds>;

inline wall_time wall_clock_now() {
  return std::chrono::time_point_cast<std::chrono::milliseconds>(std::chrono::system_clock::now());
}

/// It begins a thread's source that has no names yet. Lines of an offset and a file follow, innermost first.
inline constexpr std::string_view offsets_mark = "offsets\n";

struct process_identity {
  std::string host;
  /// Names one boot of one kernel, and one namespace of process ids.
  std::string machine;
  int id = 0;
  /// It counts the kernel's ticks since the boot, and tells the process from a later one with the same id.
  std::uint64_t start = 0;
  std::vector<int> ancestors;
  /// The same in all processes of one job.
  std::string job;
  std::optional<int> rank;
  std::optional<int> ranks;
};

/// What a process keeps in its state file.
struct saved_state {
  process_identity process;
  wall_time began;
  wall_time written;
  gpuguard::detail::progress_state progress;
  /// Why its progress cannot be seen.
  std::string not_watched;
  std::optional<int> exit_status;
  /// Only its parent can add this.
  std::optional<int> signal;
};

enum class life {
  running,
  suspended,
  gone,
  /// It is on another host, and no longer writes its file.
  unheard,
};

/// A state, and what has become of its process.
struct observed_state : saved_state {
  hangs::life life = life::running;
  std::chrono::milliseconds age{0};
};

}  // namespace hangs
