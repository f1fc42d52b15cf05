#pragma once

// How `gpuguard run` and the library that it injects talk. They come from one build, so none of it is
// promised.

#include <chrono>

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
/// The process has started CUDA.
inline constexpr const char* started_suffix = ".started";
/// The number is its rank.
inline constexpr const char* rank_suffix = ".rank";
/// It could not write a file. The number is the errno value.
inline constexpr const char* failure_suffix = ".failure";

/// The number counts the windows. The command removes the file once it has dealt with it.
inline constexpr const char* recording_suffix = ".recording";
/// The window so far, which stands in for it if the process is killed.
inline constexpr const char* partial_suffix = ".partial";
/// What the start-up checks read from inside the process. It is removed likewise.
inline constexpr const char* snapshot_suffix = ".snapshot";

struct schedule {
  std::chrono::milliseconds after{0};
  /// 0: until the steps are steady.
  std::chrono::milliseconds length{0};
  /// 0: once.
  std::chrono::milliseconds every{0};
};

}  // namespace common
