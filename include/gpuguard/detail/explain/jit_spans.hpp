// When a program was compiling, loading or tuning code.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/explain/timeline.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Kernels that are launched, waited for and timed, one after another.
struct timed_trials {
  time_span time;
  std::size_t count = 0;
  /// A tuner also finds room for its candidates, which a program's own timers do not.
  bool allocates = false;
  /// A hash of each trial's kernels. A tuner keeps trying others, and a timed loop runs the same again.
  std::set<std::uint64_t> candidates = {};

  [[nodiscard]] bool is_tuning() const {
    return allocates && candidates.size() >= 3 && 20 * candidates.size() >= count;
  }
};

inline std::vector<timed_trials> find_trials(const timeline& line) {
  constexpr std::size_t most_launches_in_a_trial = 24;
  std::unordered_map<const timed_call*, std::uint64_t> launched;
  if (stdx::any_of(line.calls, [](const timed_call& call) { return call.kind == call_kind::read_timer; })) {
    for (const timed_work& each : line.work) launched[each.launch] += hash_of(each.name);
  }
  std::vector<timed_trials> runs;
  std::uint64_t kernels = 0;
  std::size_t launches = most_launches_in_a_trial + 1;
  const timed_call* wait = nullptr;
  bool allocated = false;
  for (const timed_call& call : line.calls) {
    if (call.kind == call_kind::launch) {
      ++launches;
      if (const auto found = launched.find(&call); found != launched.end()) kernels += found->second;
      wait = nullptr;
    }
    if (call.kind == call_kind::wait && wait == nullptr) wait = &call;
    allocated = allocated || call.kind == call_kind::allocate;
    if (call.kind != call_kind::read_timer || wait == nullptr || launches == 0) continue;
    if (std::exchange(launches, 0) > most_launches_in_a_trial) runs.push_back({call.time});
    runs.back().time.end = call.time.end;
    runs.back().allocates |= std::exchange(allocated, false) && runs.back().count > 0;
    runs.back().candidates.insert(std::exchange(kernels, 0));
    ++runs.back().count;
  }
  return runs;
}

struct jit_spans {
  explicit jit_spans(const timeline& line)
      : compiling(line.call_spans({call_kind::compile})), loading(line.call_spans({call_kind::load_module})) {
    std::vector<time_span> spans;
    for (const timed_trials& run : find_trials(line)) {
      if (run.is_tuning()) spans.push_back(run.time);
    }
    tuning = span_set(std::move(spans));
    any = compiling.with(loading).with(tuning);
  }

  [[nodiscard]] bool shows_in(time_span span) const { return any.overlap(span).count() > 0; }

  span_set compiling;
  span_set loading;
  span_set tuning;
  span_set any;
};

GPUGUARD_DETAIL_END_INTERNAL
