#include "report/step_timeline.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/explain/kernel_names.hpp>
#include <gpuguard/detail/explain/timeline.hpp>

namespace reporting {
namespace {

using namespace gpuguard::detail;
using gpuguard::time_span;
using std::chrono::nanoseconds;
using bar_list = std::vector<timeline_bar>;
/// The key is the stream or thread.
using bar_groups = std::map<std::uint32_t, bar_list>;

bool overlaps(time_span time, time_span step) { return time.end > step.start && time.start < step.end; }

timeline_bar bar_in(time_span step, time_span time, const std::string& name, const char* style) {
  constexpr std::size_t longest_name = 200;
  return {{std::max(time.start, step.start) - step.start, std::min(time.end, step.end) - step.start},
          shortened(name, longest_name),
          style};
}

/// The fullest first, each in order of time, with an outer bar before those inside it.
std::vector<std::pair<std::uint32_t, bar_list>> fullest(bar_groups groups) {
  std::vector<std::pair<std::uint32_t, bar_list>> sorted(std::make_move_iterator(groups.begin()),
                                                         std::make_move_iterator(groups.end()));
  stdx::stable_sort(sorted, [](const auto& a, const auto& b) { return a.second.size() > b.second.size(); });
  for (auto& [id, bars] : sorted) stdx::stable_sort(bars, outer_first());
  return sorted;
}

void add_streams(const analysed_run& analysed, time_span step, std::vector<timeline_lane>& lanes) {
  bar_groups streams;
  for (const gpuguard::gpu_work& each : analysed.run.work) {
    if (static_cast<int>(each.gpu) != analysed.why.gpu || !overlaps(each.time, step)) continue;
    const std::string name = name_of(analysed.run, each);
    const bool is_kernel = each.kind == gpuguard::work_kind::kernel;
    const char* style =
        !is_kernel ? "copy"
                   : (traits_of_kernel(name).kind == kernel_kind::collective ? "communication" : "compute");
    streams[each.stream].push_back(
        bar_in(step, each.time, is_kernel ? plain_kernel_name(name) : name, style));
  }
  constexpr std::size_t most_streams = 7;
  bar_groups rest;
  std::size_t shown = 0;
  for (auto& [stream, bars] : fullest(std::move(streams))) {
    if (++shown <= most_streams) {
      lanes.push_back({cat("GPU stream ", stream), std::move(bars)});
    } else {
      rest[0].insert(rest[0].end(), bars.begin(), bars.end());
    }
  }
  for (auto& [unused, bars] : fullest(std::move(rest))) lanes.push_back({"other streams", std::move(bars)});
}

/// A lane for each of the outermost levels, of the busiest threads.
void add_nested(bar_groups threads, const char* what, std::size_t levels, std::vector<timeline_lane>& lanes) {
  constexpr std::size_t most_threads = 3;
  std::size_t shown = 0;
  for (auto& [thread, bars] : fullest(std::move(threads))) {
    if (++shown > most_threads) return;
    const std::size_t first = lanes.size();
    std::vector<nanoseconds> open;
    for (timeline_bar& bar : bars) {
      while (!open.empty() && open.back() <= bar.time.start) open.pop_back();
      const std::size_t level = open.size();
      open.push_back(bar.time.end);
      if (level >= levels) continue;
      const std::string label = thread == 0 ? "the driver" : cat(what, ", thread ", thread);
      if (first + level == lanes.size()) lanes.push_back({level == 0 ? label : "", {}});
      lanes[first + level].bars.push_back(std::move(bar));
    }
  }
}

void add_host(const gpuguard::recording& run, time_span step, std::vector<timeline_lane>& lanes) {
  const stack_tree stacks(run);
  bar_groups calls;
  for (const gpuguard::host_call& each : run.calls) {
    if (!overlaps(each.time, step)) continue;
    const std::string& name = run.text(each.name);
    const std::string source =
        each.source != gpuguard::text_id::none ? run.text(each.source) : stacks.place_text(each.stack);
    const bool blocks =
        holds(std::initializer_list<call_kind>{call_kind::wait, call_kind::allocate, call_kind::release},
              kind_of_call(name));
    calls[each.thread].push_back(bar_in(step, each.time, source.empty() ? name : cat(name, ", from ", source),
                                        blocks ? "wait" : "call"));
  }
  add_nested(std::move(calls), "calls", 1, lanes);
  bar_groups ranges;
  for (const gpuguard::host_range& each : run.ranges) {
    if (overlaps(each.time, step))
      ranges[each.thread].push_back(bar_in(step, each.time, run.text(each.name), "range"));
  }
  add_nested(std::move(ranges), "ranges", 3, lanes);
}

/// Joins neighbours that together last no longer than `grain`.
bar_list coarser(bar_list bars, nanoseconds grain) {
  bar_list joined;
  nanoseconds longest{0};
  for (timeline_bar& bar : bars) {
    if (joined.empty() || bar.time.end - joined.back().time.start > grain) {
      longest = bar.time.length();
      joined.push_back(std::move(bar));
      continue;
    }
    timeline_bar& last = joined.back();
    if (bar.time.length() > longest) {
      longest = bar.time.length();
      last.name = std::move(bar.name);
      last.style = bar.style;
    }
    last.time.end = std::max(last.time.end, bar.time.end);
    last.count += bar.count;
  }
  return joined;
}

void thin_out(std::vector<timeline_lane>& lanes, nanoseconds length) {
  constexpr std::size_t most_bars = 9000;
  constexpr std::size_t least_in_a_lane = 100;
  std::size_t total = 1;
  for (const timeline_lane& lane : lanes) total += lane.bars.size();
  for (timeline_lane& lane : lanes) {
    const std::size_t allowed = std::max(least_in_a_lane, most_bars * lane.bars.size() / total);
    for (nanoseconds grain = length / (4 * most_bars) + nanoseconds(1); lane.bars.size() > allowed;
         grain *= 2)
      lane.bars = coarser(std::move(lane.bars), grain);
  }
}

}  // namespace

std::size_t typical_step(const analysed_run& analysed) {
  const std::vector<time_span>& steps = analysed.steps;
  std::vector<std::size_t> order(steps.size());
  std::iota(order.begin(), order.end(), 0);
  stdx::stable_sort(order,
                    [&](std::size_t a, std::size_t b) { return steps[a].length() < steps[b].length(); });
  nanoseconds left{0};
  for (const time_span& step : steps) left += step.length();
  for (const std::size_t place : order) {
    left -= 2 * steps[place].length();
    if (left.count() < 0) return place;
  }
  return order.back();
}

std::vector<timeline_lane> lanes_of(const analysed_run& analysed, time_span step) {
  std::vector<timeline_lane> lanes{{"GPU idle, blamed", {}}};
  for (const blamed_gap& gap : analysed.gaps) {
    // The others cost too little to be told of.
    if (overlaps(gap.time, step) && analysed.why.find(gap.cause) != nullptr)
      lanes.front().bars.push_back(bar_in(step, gap.time, gap.cause, "blamed"));
  }
  lanes.insert(lanes.begin(), {"phase", {}});
  for (const phase_span& each : analysed.phases) {
    if (overlaps(each.time, step))
      lanes.front().bars.push_back(bar_in(step, each.time, each.phase, each.phase));
  }
  stdx::erase_if(lanes, [](const timeline_lane& lane) { return lane.bars.empty(); });
  add_streams(analysed, step, lanes);
  add_host(analysed.run, step, lanes);
  thin_out(lanes, step.length());
  return lanes;
}

}  // namespace reporting
