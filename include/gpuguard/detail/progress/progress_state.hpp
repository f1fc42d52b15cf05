#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A kernel, a copy, or one pass through a scope.
struct gpu_item {
  std::string name;
  std::optional<std::uint64_t> stream = {};
  bool is_scope = false;
  /// Of a scope, counted from 1. 0 in a graph's replay.
  std::uint64_t call = 0;
  /// The GPU has yet to reach this scope.
  bool is_ahead = false;
  bool is_collective = false;
  /// The host has not left this scope, so all that is known is that its stream is busy.
  bool is_open = false;
};

struct thread_place {
  std::uint32_t id = 0;
  /// The CUDA call that it is in.
  std::string call = {};
  /// The user's line.
  std::string source = {};
  /// It is in the driver's compiler, for this library if that is known.
  bool is_compiling = false;
  std::string library = {};
  bool is_running = false;
  bool waits_for_gpu = false;
};

/// How far one process has got, from its scopes' markers or from the records of its launches.
struct progress_state {
  bool has_launched = false;
  /// Since the GPU last finished something. Time in which the process was suspended does not count.
  std::chrono::milliseconds quiet{0};
  /// How long it may be quiet.
  std::chrono::milliseconds limit{0};
  /// It has been quiet for so long that the threads and the unfinished work have been looked at.
  bool is_examined = false;
  std::optional<gpu_item> last_finished;
  /// The likeliest to be holding things up comes first.
  std::vector<gpu_item> unfinished;
  /// With those that are not listed.
  std::uint64_t unfinished_count = 0;
  /// The first of `unfinished` may have finished unseen.
  bool is_approximate = false;
  std::vector<thread_place> threads;
  /// The CUDA error after which the context runs nothing more.
  std::optional<int> fault;
};

GPUGUARD_DETAIL_END_INTERNAL
