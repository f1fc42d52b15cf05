#pragma once

#include <array>
#include <vector>

#include <gpuguard/timing/timing_report.hpp>

// What the JSON and CSV reports hold, under the same names.

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Calls `visit(name, value)` for each number of a scope. Times are in nanoseconds.
template <class Visit>
__attribute__((cold)) void for_each_column(const scope_timing& scope, Visit&& visit) {
  const auto time = [&](const char* name, const scope_timing::duration& value) {
    visit(name, value ? std::optional<std::int64_t>(value->count()) : std::nullopt);
  };
  visit("device", scope.device);
  visit("calls", std::optional(scope.calls));
  visit("measured", std::optional(scope.measured));
  visit("sampled_out", std::optional(scope.sampled_out));
  visit("pending", std::optional(scope.pending));
  visit("not_measured", std::optional(scope.not_measured));
  visit("replays", std::optional(scope.replays));
  time("total_ns", scope.total);
  time("self_ns", scope.self);
  time("first_ns", scope.first);
  time("mean_ns", scope.mean);
  time("min_ns", scope.min);
  time("max_ns", scope.max);
  time("p50_ns", scope.p50);
  time("p99_ns", scope.p99);
  time("host_ns", scope.host);
  time("backlog_ns", scope.backlog);
  visit("bytes_per_second", scope.bytes_per_second);
  visit("items_per_second", scope.items_per_second);
}

struct gap_row {
  const char* key;
  std::uint64_t count;
  const char* explanation;
};

inline std::array<gap_row, 6> gap_rows(const timing_gaps& gaps) {
  return {
      {{"too_many_scopes", gaps.too_many_scopes,
        "dropped: over 4,096 names or 64 levels on a thread; put step numbers in the payload, not the name"},
       {"too_many_pending", gaps.too_many_pending,
        "not measured: the GPU was over 4,096 scopes behind; sample, or time fewer scopes"},
       {"in_capture", gaps.in_capture,
        "not measured: inside a graph capture; see scope_options::measure_replays"},
       {"context_lost", gaps.context_lost,
        "not measured: the device was reset first; call collect_timings() before a reset"},
       {"cuda_error", gaps.cuda_error, "not measured: CUDA was unavailable or failed"},
       {"pending", gaps.pending,
        "not yet read from the GPU; print_timings() waits for them, a report at exit cannot"}}};
}

/// Calls `visit(scope, ancestors)` for each scope, parents first.
template <class Visit>
__attribute__((cold)) void for_each_scope(const std::vector<scope_timing>& level,
                                          std::vector<const scope_timing*>& ancestors, Visit& visit) {
  for (const scope_timing& scope : level) {
    visit(scope, ancestors);
    ancestors.push_back(&scope);
    for_each_scope(scope.children, ancestors, visit);
    ancestors.pop_back();
  }
}

template <class Visit>
void for_each_scope(const timing_report& report, Visit visit) {
  std::vector<const scope_timing*> ancestors;
  for_each_scope(report.scopes, ancestors, visit);
}

GPUGUARD_DETAIL_END_INTERNAL
