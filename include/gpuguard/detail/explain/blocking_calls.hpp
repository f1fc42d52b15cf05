#pragma once

// The calls in which the host stands still until the GPU has caught up.

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include <gpuguard/detail/explain/timeline.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

enum class idle_cause { input_stall, launch_bound, host_sync, pageable_copy, allocation };

struct blocking_call {
  const timed_call* call;
  /// With the wait that follows a copy.
  time_span time;
  idle_cause cause;
  /// What it copies, or waits for.
  const timed_work* copy;
};

/// Up to this size the driver takes an upload at once, and pinning would gain nothing.
inline constexpr std::uint64_t largest_small_copy = 64 << 10;

inline bool is_large_pageable_copy(const gpu_work& work) {
  return work.pageable && work.bytes > largest_small_copy;
}

/// In the order of their ends.
inline std::vector<blocking_call> find_blocking_calls(const timeline& line) {
  std::unordered_map<const timed_call*, const timed_work*> copies;
  for (const timed_work& each : line.work) {
    if (each.kind == work_kind::upload || each.kind == work_kind::download)
      copies.emplace(each.launch, &each);
  }

  std::vector<blocking_call> found;
  // Each thread's last call, if that was a copy. Frameworks follow one with a wait, and the two are one
  // event.
  std::unordered_map<std::uint32_t, blocking_call> open_copies;
  const auto close_copy = [&](std::uint32_t thread) {
    const auto open = open_copies.find(thread);
    if (open == open_copies.end()) return;
    const blocking_call& last = open->second;
    // JAX reads a value through threads and waits of its own, so the copy is all that shows.
    const bool is_awaited = last.copy->pageable || line.run.framework == framework::jax;
    const bool blocks = last.cause == idle_cause::pageable_copy ||
                        !contains(line.run.text(last.call->name), "Async") ||
                        (is_awaited && last.copy->kind == work_kind::download);
    if (blocks) found.push_back(last);
    open_copies.erase(open);
  };
  for (const timed_call& call : line.calls) {
    if (call.kind == call_kind::other || call.kind > call_kind::release) continue;
    if (call.kind == call_kind::wait) {
      blocking_call wait{&call, call.time, idle_cause::host_sync, nullptr};
      if (const auto open = open_copies.find(call.thread); open != open_copies.end()) {
        const blocking_call& copy = open->second;
        wait = {copy.cause == idle_cause::pageable_copy ? copy.call : &call,
                {copy.time.start, call.time.end},
                copy.cause,
                copy.copy};
        open_copies.erase(open);
      }
      found.push_back(wait);
      continue;
    }
    close_copy(call.thread);
    if (call.kind == call_kind::release) found.push_back({&call, call.time, idle_cause::allocation, nullptr});
    if (const auto copy = copies.find(&call); copy != copies.end()) {
      const idle_cause cause =
          is_large_pageable_copy(*copy->second) ? idle_cause::pageable_copy : idle_cause::host_sync;
      open_copies[call.thread] = {&call, call.time, cause, copy->second};
    }
  }
  while (!open_copies.empty()) close_copy(open_copies.begin()->first);
  std::sort(found.begin(), found.end(),
            [](const blocking_call& a, const blocking_call& b) { return a.time.end < b.time.end; });
  return found;
}

GPUGUARD_DETAIL_END_INTERNAL
