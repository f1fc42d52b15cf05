// Gives every instant of a step to a stack, and adds those up by line, phase, module and operator.

#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <gpuguard/explain.hpp>

#include <gpuguard/detail/explain/host_track.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A stretch in which the GPU ran nothing, and where the host was.
struct idle_part {
  time_span time;
  stack_id place;
  detail::phase phase;
};

/// Until the next work has been launched, a gap belongs to the host's code. The rest belongs to that work.
inline std::vector<idle_part> share_out_idle_time(const timeline& line, const host_track& host,
                                                  const span_set& steps) {
  std::vector<idle_part> parts;
  auto step = host.steps.begin();
  const span_set gaps = steps.without(line.busy);
  for (time_span gap : gaps.spans()) {
    const timed_work& next = line.work[std::min(line.work_before(gap.end), line.work.size() - 1)];
    const auto give_until = [&](nanoseconds until, stack_id place, phase part) {
      until = std::min(until, gap.end);
      if (until <= gap.start) return;
      parts.push_back(
          {{gap.start, until}, line.stacks[place].own != stack_id::none ? place : next.place, part});
      gap.start = until;
    };
    const nanoseconds launched = next.time.start < gap.end
                                     ? gap.end
                                     : (next.launch != nullptr ? next.launch->time.end : next.time.start);
    while (step != host.steps.end() && (step->is_aside || step->call->time.end <= gap.start)) ++step;
    for (auto each = step; each != host.steps.end() && gap.start < std::min(launched, gap.end); ++each) {
      if (each->is_aside) continue;
      const stack_id place = each->call->place;
      const phase own =
          each->work != nullptr
              ? each->work->phase
              : (place != stack_id::none ? line.stacks.phase_of(each->call->stack) : next.phase);
      for (std::uint32_t i = each->first_pause; i < each->last_pause; ++i) {
        const pause_part& pause = host.pauses[i];
        // A sample of the thread that waits for the backward pass says less than the launch does.
        const bool is_launchs =
            pause.use == each->pace &&
            (pause.stack == stack_id::none || line.stacks.phase_of(pause.stack) == phase::backward);
        const phase part = pause.use == host_use::loading
                               ? phase::data
                               : (is_launchs ? own : line.stacks.phase_of(pause.stack));
        give_until(std::min(pause.time.end, launched),
                   is_launchs || line.stacks[pause.stack].own == stack_id::none ? place : pause.stack, part);
      }
      give_until(std::min(each->call->time.end, launched), place, own);
    }
    give_until(gap.end, next.place, next.phase);
  }
  return parts;
}

struct stack_time {
  nanoseconds gpu{0};
  nanoseconds backward{0};
  nanoseconds idle{0};

  [[nodiscard]] nanoseconds total() const { return gpu + idle; }
  void add(const stack_time& more) {
    gpu += more.gpu;
    backward += more.backward;
    idle += more.idle;
  }
};

inline stack_time time_of(const timed_work& work) {
  return {work.time.length(), work.phase == phase::backward ? work.time.length() : nanoseconds(0)};
}

/// It has an entry for each stack. `stack_of` is the work's own stack, or its place.
inline std::vector<stack_time> time_by_stack(const timeline& line, const span_set& steps,
                                             const std::vector<idle_part>& idle,
                                             stack_id timed_work::*stack_of = &timed_work::place) {
  std::vector<stack_time> times(line.stacks.size());
  for (const timed_work& each : line.work) {
    if (steps.holds(each.time.start) && !each.is_resident)
      times[static_cast<std::size_t>(each.*stack_of)].add(time_of(each));
  }
  for (const idle_part& each : idle) times[static_cast<std::size_t>(each.place)].idle += each.time.length();
  return times;
}

/// Puts stacks together by the user's line. A line such as `trainer.fit()` runs most of the step, and is
/// split by the library's line within it.
class line_grouping {
 public:
  using line_key = std::tuple<std::string_view, std::uint32_t, std::string_view>;
  using key = std::pair<line_key, line_key>;

  line_grouping(const stack_tree& stacks, const std::vector<stack_time>& times) : stacks_(stacks) {
    std::vector<nanoseconds> within(times.size());
    std::map<line_key, std::pair<nanoseconds, nanoseconds>> own_and_all;
    for (std::size_t i = times.size() - 1; i > 0; --i) {
      const stack_node& node = stacks[static_cast<stack_id>(i)];
      within[i] += times[i].total();
      within[static_cast<std::size_t>(node.caller)] += within[i];
      if (within[i].count() == 0) continue;
      if (node.is_through_package) own_and_all[key_of(node.own)].first += times[i].total();
      if (node.kind == frame_kind::own) own_and_all[key_of(node.own)].second += within[i];
    }
    for (const auto& [line, time] : own_and_all) {
      if (2 * time.first >= within[0] || 10 * time.second >= 9 * within[0]) split_.insert(line);
    }
  }

  [[nodiscard]] key group_of(stack_id stack) const {
    const stack_node& node = stacks_[stack];
    const line_key own = key_of(node.own);
    return {own, node.own == stack_id::none || (node.is_through_package && split_.count(own) == 1)
                     ? key_of(node.through)
                     : line_key()};
  }

 private:
  [[nodiscard]] line_key key_of(stack_id frame) const {
    const stack_node& node = stacks_[frame];
    return {node.file, node.line, node.kind == frame_kind::garbage_collection ? "gc" : node.name};
  }

  const stack_tree& stacks_;
  std::set<line_key> split_;
};

/// The stacks of one line.
struct line_group {
  nanoseconds weight{0};
  std::vector<stack_id> stacks;
  /// These two stand for most of the line's time. Each is `none` if no library or module does.
  stack_id through = stack_id::none;
  stack_id module = stack_id::none;
  stack_id own = stack_id::none;

  /// Such as "train.py:12 in main, through timm/layers/mlp.py:44 in forward (Model.blocks.*.mlp)".
  [[nodiscard]] std::string text(const stack_tree& tree) const {
    std::string place = own != stack_id::none ? frame_text(tree[own]) : "";
    if (through != stack_id::none) append_item(place, frame_text(tree[through]), ", through ");
    return module != stack_id::none ? cat(place, " (", module_text(tree[module]), ")") : place;
  }
};

/// The heaviest first. The stacks that have no line make one group.
inline std::vector<line_group> group_by_line(const stack_tree& stacks, const line_grouping& grouping,
                                             const std::map<stack_id, nanoseconds>& weights) {
  std::map<line_grouping::key, line_group> by_key;
  for (const auto& [stack, weight] : weights) {
    line_group& group = by_key[grouping.group_of(stack)];
    group.weight += weight;
    group.stacks.push_back(stack);
    group.own = stacks[stack].own;
  }
  std::vector<line_group> groups;
  groups.reserve(by_key.size());
  for (auto& entry : by_key) {
    line_group& group = entry.second;
    // The heaviest of one kind of frame, if those that `counts` hold half of the weight.
    const auto heaviest = [&](stack_id stack_node::*frame, bool must_be_half_itself) {
      std::map<std::string, std::pair<nanoseconds, stack_id>> by_text;
      nanoseconds all{0};
      for (const stack_id stack : group.stacks) {
        const stack_id own = stacks[stack].*frame;
        if (own == stack_id::none) continue;
        auto& sum = by_text[frame_text(stacks[own])];
        sum = {sum.first + weights.at(stack), own};
        all += weights.at(stack);
      }
      std::pair<nanoseconds, stack_id> best{nanoseconds(-1), stack_id::none};
      for (const auto& each : by_text) best = std::max(best, each.second);
      return 2 * (must_be_half_itself ? best.first : all) >= group.weight ? best.second : stack_id::none;
    };
    group.through = heaviest(&stack_node::through, false);
    group.module = heaviest(&stack_node::module, true);
    groups.push_back(std::move(group));
  }
  stdx::stable_sort(groups, [](const line_group& a, const line_group& b) { return a.weight > b.weight; });
  return groups;
}

inline std::vector<line_total> line_totals(const stack_tree& stacks, const line_grouping& grouping,
                                           const std::vector<stack_time>& times, nanoseconds::rep steps) {
  constexpr std::size_t most_lines = 1000;
  std::map<stack_id, nanoseconds> weights;
  for (std::size_t i = 1; i < times.size(); ++i) {
    if (times[i].total().count() > 0) weights[static_cast<stack_id>(i)] = times[i].total();
  }
  std::vector<line_total> lines;
  for (const line_group& group : group_by_line(stacks, grouping, weights)) {
    if (group.own == stack_id::none || lines.size() == most_lines) continue;
    stack_time sum;
    for (const stack_id stack : group.stacks) sum.add(times[static_cast<std::size_t>(stack)]);
    const stack_node& own = stacks[group.own];
    lines.push_back({std::string(file_name(own.file)), std::string(own.file), own.line, std::string(own.name),
                     group.through != stack_id::none ? frame_text(stacks[group.through]) : "",
                     group.module != stack_id::none ? module_text(stacks[group.module]) : "", sum.gpu / steps,
                     sum.backward / steps, sum.idle / steps});
  }
  return lines;
}

inline void sort_by_time(std::vector<named_total>& totals) {
  stdx::stable_sort(totals,
                    [](const named_total& a, const named_total& b) { return a.gpu_time > b.gpu_time; });
}

inline std::vector<named_total> sorted_totals(const std::map<std::string, stack_time>& by_name,
                                              nanoseconds::rep steps) {
  std::vector<named_total> totals;
  totals.reserve(by_name.size());
  for (const auto& [name, time] : by_name) totals.push_back({name, time.gpu / steps, time.backward / steps});
  sort_by_time(totals);
  return totals;
}

inline std::vector<named_total> module_totals(const timeline& line, const span_set& judged,
                                              nanoseconds::rep steps) {
  const std::vector<stack_time> times = time_by_stack(line, judged, {}, &timed_work::stack);
  std::map<std::string, stack_time> by_name;
  for (std::size_t i = 1; i < times.size(); ++i) {
    if (times[i].gpu.count() == 0) continue;
    std::set<std::string> names;
    int depth_left = 256;
    for (stack_id module = line.stacks[static_cast<stack_id>(i)].module;
         module != stack_id::none && depth_left-- > 0;
         module = line.stacks[line.stacks[module].caller].module)
      names.insert(module_text(line.stacks[module]));
    for (const std::string& name : names) by_name[name].add(times[i]);
  }
  return sorted_totals(by_name, steps);
}

/// Calls `visit(time, phase)` once for each instant of the steps, though not in their order.
template <class Visit>
void visit_phases(const timeline& line, const span_set& steps, const std::vector<idle_part>& idle,
                  Visit visit) {
  nanoseconds busy_until = nanoseconds::min();
  for (const timed_work& each : line.work) {
    if (each.time.end <= busy_until || !line.busy.holds(each.time.start) ||
        (each.is_resident && !each.is(kernel_kind::collective)))
      continue;
    const time_span own{std::max(each.time.start, std::exchange(busy_until, each.time.end)), each.time.end};
    if (steps.overlap(own).count() > 0) visit(own, each.phase);
  }
  for (const idle_part& each : idle) visit(each.time, each.phase);
}

inline step_phases phase_totals(const timeline& line, const span_set& judged,
                                const std::vector<idle_part>& idle, nanoseconds::rep steps) {
  std::array<nanoseconds, 5> sums{};
  visit_phases(line, judged, idle, [&](time_span time, phase part) {
    sums[static_cast<std::size_t>(part)] += judged.overlap(time);
  });
  const auto mean = [&](phase part) { return sums[static_cast<std::size_t>(part)] / steps; };
  return {mean(phase::data), mean(phase::forward), mean(phase::backward), mean(phase::optimizer),
          mean(phase::other)};
}

GPUGUARD_DETAIL_END_INTERNAL
