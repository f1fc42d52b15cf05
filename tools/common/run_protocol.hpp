#pragma once

// How `gpuguard run` and the library that it injects talk. They come from one build, so none of it is
// promised.

#include <chrono>
#include <string>

namespace common {

/// Names a directory, in which each process leaves its files. While the command holds a lock on it, a process
/// that exits waits for its report: nothing else would keep the shell waiting.
inline constexpr const char* directory_variable = "GPUGUARD_RUN_DIRECTORY";
/// The three times of a `schedule`, in milliseconds.
inline constexpr const char* schedule_variable = "GPUGUARD_RUN_SCHEDULE";

/// It is in milliseconds. With it, each process keeps a state file in the directory above, and another in the
/// one below.
inline constexpr const char* hang_after_variable = "GPUGUARD_RUN_HANG_AFTER";
inline constexpr const char* state_variable = "GPUGUARD_RUN_STATE";

/// A file is named PROCESS-NUMBER.SUFFIX. These three are empty, so that a full disk has room for them.
/// The process has started CUDA. The number is that of its first part.
inline constexpr const char* started_suffix = ".started";
/// The number is its rank.
inline constexpr const char* rank_suffix = ".rank";
/// It could not write a file. The number is the errno value.
inline constexpr const char* failure_suffix = ".failure";

/// What has been recorded since the last part. The number counts the parts of all windows. The command
/// removes the file once it has dealt with it.
inline constexpr const char* part_suffix = ".part";
/// The last part of a window.
inline constexpr const char* last_part_suffix = ".last";
/// The command makes this one, once it has seen enough of the window that began with that part.
inline constexpr const char* enough_suffix = ".enough";
/// What the start-up checks read from inside the process. It is removed likewise.
inline constexpr const char* snapshot_suffix = ".snapshot";
/// A recording that has only the process's memory, from its start. A higher number replaces a lower one.
inline constexpr const char* memory_suffix = ".memory";
/// What the pulse has seen since its last part. The number counts on from that of `started_suffix`.
inline constexpr const char* pulse_suffix = ".pulse";
/// The command makes this one, with the number 0, to ask for a window. The process removes it once one ends.
inline constexpr const char* look_suffix = ".look";
/// The window that begins with that part was opened for such a request.
inline constexpr const char* asked_suffix = ".asked";

inline std::string path_in_run(const std::string& directory, int process, int number, const char* suffix) {
  return directory + "/" + std::to_string(process) + "-" + std::to_string(number) + suffix;
}

struct schedule {
  std::chrono::milliseconds after{0};
  /// 0: until the steps are steady.
  std::chrono::milliseconds length{0};
  /// 0: once.
  std::chrono::milliseconds every{0};
};

}  // namespace common
