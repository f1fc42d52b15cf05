#pragma once

// The tables of an explanation: kernels, scopes and start-up.

#include <algorithm>
#include <chrono>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/explain/step_facts.hpp>
#include <gpuguard/detail/sorting.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline std::vector<kernel_total> kernel_totals(const step_facts& facts) {
  std::map<text_id, kernel_total> by_name;
  for (const timed_work& each : facts.line.work) {
    if (each.kind != work_kind::kernel || !facts.steady.holds(each.time.start)) continue;
    kernel_total& total = by_name[each.name];
    ++total.calls;
    total.time += each.time.length();
  }
  std::vector<kernel_total> totals;
  totals.reserve(by_name.size());
  for (const auto& [name, total] : by_name)
    totals.push_back({facts.line.run.text(name), total.calls, total.time});
  sort_stably(totals, [](const kernel_total& a, const kernel_total& b) { return a.time > b.time; });
  return totals;
}

/// The time before the steady steps, or all of it if there are none. Each part counts once, in this order.
inline std::vector<start_up_cost> start_up_costs(const step_facts& facts) {
  const timeline& line = facts.line;
  const bool has_steps = !facts.steps.steady.empty();
  nanoseconds began = line.work.front().time.start;
  if (!line.calls.empty()) began = std::min(began, line.calls.front().time.start);
  span_set left({{began, has_steps ? facts.windows.front().start : facts.windows.front().end}});
  // Shorter, it is only the part of a step in which the recording began.
  if (has_steps && left.total() < 2 * facts.budget.total()) return {};

  std::vector<start_up_cost> costs;
  const auto take = [&](const char* what, const span_set& spans) {
    if (left.overlap(spans).count() > 0) costs.push_back({what, left.overlap(spans)});
    left = left.without(spans);
  };
  take("compiling", facts.fresh.compiling);
  take("module loading", facts.fresh.loading);
  take("context", line.call_spans({call_kind::make_context}));
  take("tuning", facts.fresh.tuning);
  // Where the oldest records were dropped, the rest of the time is not known.
  if (line.run.dropped_records == 0) {
    take("allocation", line.call_spans({call_kind::allocate, call_kind::release}));
    take("GPU work", line.busy);
    take("host", span_set(left));
  }
  sort_stably(costs, [](const start_up_cost& a, const start_up_cost& b) { return a.time > b.time; });
  return costs;
}

GPUGUARD_DETAIL_END_INTERNAL
