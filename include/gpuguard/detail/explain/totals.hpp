// Where a step's time goes, by kernel and by scope.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <limits>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/explain/step_facts.hpp>
#include <gpuguard/detail/explain/timeline.hpp>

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
  stdx::stable_sort(totals, [](const kernel_total& a, const kernel_total& b) { return a.time > b.time; });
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
  take("compiling", facts.jit.compiling);
  take("module loading", facts.jit.loading);
  take("context", line.call_spans({call_kind::make_context}));
  take("tuning", facts.jit.tuning);
  // Where the oldest records were dropped, the rest of the time is not known.
  if (line.run.dropped_records == 0) {
    take("allocation", line.call_spans({call_kind::allocate, call_kind::release}));
    take("GPU work", line.busy);
    take("host", span_set(left));
  }
  stdx::stable_sort(costs, [](const start_up_cost& a, const start_up_cost& b) { return a.time > b.time; });
  return costs;
}

/// Gives each piece of work to the ranges that were open when it was launched, and below them to those
/// that it was captured in.
class scope_totals_builder {
 public:
  explicit scope_totals_builder(const step_facts& facts) : facts_(facts) {
    std::vector<host_range> ranges = facts.line.run.ranges;
    std::sort(ranges.begin(), ranges.end(), outer_first());
    for (const host_range& range : ranges) add(range);
    for (const auto& entry : by_thread_) {
      if (busiest_ == nullptr || entry.second.size() > busiest_->size()) busiest_ = &entry.second;
    }
  }

  /// Each is followed by those inside it.
  std::vector<scope_total> totals() {
    nanoseconds busy_until = facts_.line.work.front().time.start;
    for (const timed_work& each : facts_.line.work) {
      if (each.is_resident) continue;
      const nanoseconds idle = facts_.steady.overlap({busy_until, each.time.start});
      busy_until = std::max(busy_until, each.time.end);
      if (each.launch == nullptr || !facts_.steady.holds(each.time.start)) continue;
      const auto count = [&](std::size_t path, bool is_new_call) {
        scope_total& total = totals_[path];
        if (is_new_call) ++total.calls;
        if (each.kind == work_kind::kernel) total.kernel_time += each.time.length();
        total.gpu_time += each.time.length();
        total.idle += idle;
      };
      const std::size_t launched_in = innermost(*each.launch);
      for (std::size_t open = launched_in; open != none; open = passes_[open].parent)
        count(passes_[open].path, !std::exchange(passes_[open].counted, true));
      std::size_t path = launched_in == none ? none : passes_[launched_in].path;
      for (const std::string& name : split(facts_.line.run.text(each.captured_in), "\n")) {
        path = path_of(path, name);
        if (path == none) break;
        count(path, replays_.emplace(path, each.call).second);
      }
    }
    for (const timed_call& call : facts_.line.calls) {
      if (call.bytes == 0 || !facts_.steady.holds(call.time.start)) continue;
      for (std::size_t open = innermost(call); open != none; open = passes_[open].parent) {
        totals_[passes_[open].path].allocated_bytes += call.bytes;
        if (!std::exchange(passes_[open].counted, true)) ++totals_[passes_[open].path].calls;
      }
    }
    std::vector<scope_total> with_work;
    add_tree(none, with_work);
    return with_work;
  }

 private:
  static constexpr std::size_t none = std::numeric_limits<std::size_t>::max();
  static constexpr std::size_t most_paths = 4096;
  static constexpr int most_levels = 64;

  struct pass {
    time_span time;
    std::size_t path;
    std::size_t parent;
    bool counted = false;
  };

  void add_tree(std::size_t parent, std::vector<scope_total>& list) {
    for (const std::size_t child : children_[parent]) {
      if (totals_[child].calls > 0) list.push_back(totals_[child]);
      add_tree(child, list);
    }
  }

  /// `none` if there is no room for it.
  std::size_t path_of(std::size_t parent, const std::string& name) {
    const int level = parent == none ? 0 : totals_[parent].depth + 1;
    const std::pair key(parent, unnumbered(name));
    if (level >= most_levels || (paths_.size() >= most_paths && paths_.count(key) == 0)) return none;
    const std::size_t path = paths_.emplace(key, totals_.size()).first->second;
    if (path == totals_.size()) {
      totals_.push_back({key.second, level});
      children_[parent].push_back(path);
    }
    return path;
  }

  void add(const host_range& range) {
    std::vector<std::size_t>& siblings = by_thread_[range.thread];
    const std::size_t parent = open_at(siblings, range.time.start);
    const std::size_t path =
        path_of(parent == none ? none : passes_[parent].path, facts_.line.run.text(range.name));
    if (path == none) return;
    siblings.push_back(passes_.size());
    passes_.push_back({range.time, path, parent});
  }

  [[nodiscard]] std::size_t open_at(const std::vector<std::size_t>& of_thread, nanoseconds instant) const {
    const auto later = std::partition_point(of_thread.begin(), of_thread.end(), [&](std::size_t each) {
      return passes_[each].time.start <= instant;
    });
    std::size_t open = later == of_thread.begin() ? none : *(later - 1);
    while (open != none && passes_[open].time.end <= instant) open = passes_[open].parent;
    return open;
  }

  /// A thread with no range open works for the one that has, as PyTorch's backward pass does.
  [[nodiscard]] std::size_t innermost(const timed_call& launch) const {
    const auto own = by_thread_.find(launch.thread);
    std::size_t open = own != by_thread_.end() ? open_at(own->second, launch.time.start) : none;
    if (open == none && busiest_ != nullptr) open = open_at(*busiest_, launch.time.start);
    return open;
  }

  const step_facts& facts_;
  std::vector<pass> passes_;
  const std::vector<std::size_t>* busiest_ = nullptr;
  std::map<std::uint32_t, std::vector<std::size_t>> by_thread_;
  std::map<std::pair<std::size_t, std::string>, std::size_t> paths_;
  std::map<std::size_t, std::vector<std::size_t>> children_;
  /// A captured scope has one call for each launch of its graph.
  std::set<std::pair<std::size_t, std::uint32_t>> replays_;
  std::vector<scope_total> totals_;
};

GPUGUARD_DETAIL_END_INTERNAL
