#pragma once

#include <string>

#include <gpuguard/detail/progress/progress_wording.hpp>
#include <gpuguard/detail/rules/verdict.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

enum class stall { none, gpu_stuck, compiling, call_stuck, idle, collective, died };

inline const thread_place* compiling_thread(const progress_state& state) {
  for (const thread_place& thread : state.threads) {
    if (thread.is_compiling) return &thread;
  }
  return nullptr;
}

/// One that waits for the GPU, if there is such a one.
inline const thread_place* thread_in_call(const progress_state& state) {
  const thread_place* found = nullptr;
  for (const thread_place& thread : state.threads) {
    if (!thread.call.empty() && (found == nullptr || (thread.waits_for_gpu && !found->waits_for_gpu)))
      found = &thread;
  }
  return found;
}

/// Why nothing moves, leaving a fault aside.
inline stall stall_of(const progress_state& state) {
  if (!state.is_examined || state.quiet < state.limit) return stall::none;
  // First, as the kernel that is being compiled counts as launched.
  if (compiling_thread(state) != nullptr) return stall::compiling;
  if (!state.unfinished.empty())
    return state.unfinished.front().is_collective ? stall::collective : stall::gpu_stuck;
  if (const thread_place* thread = thread_in_call(state))
    return thread->waits_for_gpu ? stall::gpu_stuck : stall::call_stuck;
  return state.has_launched ? stall::idle : stall::none;
}

inline finding judge_fault(const progress_state& state) {
  const char* fix =
      "run it under `compute-sanitizer --tool memcheck`, built with -lineinfo, to get the line; with "
      "CUDA_LAUNCH_BLOCKING=1, the launch at fault is the call that fails";
  if (*state.fault == cu::failed_assert)
    fix =
        "the assert has printed its file and line to standard error; most often an index or a label is out "
        "of range";
  if (cu::is_hardware_fault(*state.fault))
    fix = "the program is not at fault: run `gpuguard doctor` on this host, and move the job to another";
  return verdict(status::fail, cat("it died of ", fault_text(*state.fault), " ", fault_position_text(state)),
                 progress_evidence(state), fix);
}

inline finding judge_stuck_gpu(const progress_state& state, const std::string& time) {
  if (state.unfinished.empty()) {
    return verdict(status::fail,
                   cat("the GPU has been stuck for ", time, ", though no kernel is known to be running"),
                   progress_evidence(state),
                   "look for what the stream waits on: a host function, an event of another process, or a "
                   "value that is never written");
  }
  if (state.unfinished.front().is_open) {
    return verdict(
        status::fail,
        cat("the GPU has been busy or stuck for ", time, " ", position_text(state.unfinished.front())),
        "the host has not left that scope, and no other has begun or ended",
        "look there for a kernel that never ends; if the scope is just long, put one round each step within "
        "it");
  }
  return verdict(status::fail,
                 cat("the GPU has been stuck for ", time, " ", position_text(state.unfinished.front()),
                     state.is_approximate ? ", or soon after it" : ""),
                 progress_evidence(state),
                 "look there for a loop or a barrier that never ends; `cuda-gdb -p PID` shows the line. If "
                 "that work really takes so long, allow it more time");
}

inline finding judge_idle_gpu(const progress_state& state, const std::string& time) {
  const std::string evidence = progress_evidence(state);
  if (state.last_finished && state.last_finished->is_scope) {
    return verdict(status::fail, cat("no GPU scope has begun or ended for ", time), evidence,
                   "look at what the host does next, such as loading data; `gpuguard run --hang-after` names "
                   "the line. If the pause is meant, allow it more time");
  }
  return verdict(
      status::fail, cat("the GPU has been idle for ", time, ", and the host launches nothing"), evidence,
      contains(evidence, "dataloader.py") ? "the data loader's workers deliver nothing: try num_workers=0 to "
                                            "see where they stop, and multiprocessing_context='spawn' if "
                                            "they inherit a lock; DataLoader(timeout=...) makes this an error"
                                          : "look at what the host waits for there, such as data, a lock or "
                                            "another process. If the pause is meant, allow it more time");
}

/// A process fails once it has made no progress for its limit, or has had a fault.
[[nodiscard]] inline finding judge_progress(const progress_state& state) {
  if (state.fault) return judge_fault(state);
  const std::string time = long_time_text(state.quiet);
  switch (stall_of(state)) {
    case stall::gpu_stuck:
      return judge_stuck_gpu(state, time);
    case stall::idle:
      return judge_idle_gpu(state, time);
    case stall::compiling: {
      const std::string& library = compiling_thread(state)->library;
      return verdict(status::fail,
                     cat("the driver is compiling PTX", library.empty() ? "" : " for ", library,
                         ", and nothing has run for ", time),
                     threads_text(state),
                     cat("use a build with native code for this GPU; `gpuguard doctor ",
                         library.empty() ? "PROGRAM" : library,
                         "` says which. Until then, keep CUDA_CACHE_PATH on a lasting disk, so that it is "
                         "compiled once"));
    }
    case stall::collective:
      return verdict(
          status::fail,
          cat("it has waited for ", time, " in a collective, ", item_text(state.unfinished.front())),
          progress_evidence(state),
          "to learn which rank is missing, give every rank the same `--state DIR` on a shared disk, and run "
          "`gpuguard status DIR`");
    case stall::call_stuck:
      return verdict(
          status::fail, cat(thread_in_call(state)->call, " does not return, and nothing has run for ", time),
          progress_evidence(state),
          "the driver may be stuck: run `gpuguard doctor` on this host, and look for Xid lines in `dmesg`");
    default:
      break;
  }
  if (!state.has_launched) return verdict(status::skipped, "it has put no work on a GPU yet");
  return verdict(status::pass, "it is making progress", cat("the GPU last moved ", time, " ago"));
}

GPUGUARD_DETAIL_END_INTERNAL
