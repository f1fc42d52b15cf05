#include "report/comparison.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/base/nvidia_facts.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/terminal_text.hpp>
#include <gpuguard/detail/explain/explanation_format.hpp>
#include <gpuguard/detail/record/recording_format.hpp>

#include "report/host_pace.hpp"
#include "report/regression.hpp"

namespace reporting {
namespace {

using namespace gpuguard::detail;

void keep_changes(std::vector<moved_time>& changes) {
  stdx::erase_if(changes, [](const moved_time& each) { return each.delta().count() == 0; });
  stdx::stable_sort(changes, [](const moved_time& a, const moved_time& b) {
    return std::chrono::abs(a.delta()) > std::chrono::abs(b.delta());
  });
}

struct own_line {
  std::uint32_t number;
  nanoseconds time;
  /// What it calls in a library or a model.
  std::string within;
  std::string text;
};

/// The key is the file and the function, and each has its lines in their order.
using lines_by_function = std::map<std::pair<std::string, std::string>, std::vector<own_line>>;

lines_by_function lines_of(const gpuguard::explanation& why) {
  lines_by_function all;
  for (const gpuguard::line_total& each : why.lines) {
    std::vector<own_line>& lines = all[{each.file, each.function}];
    const auto place = std::partition_point(lines.begin(), lines.end(),
                                            [&](const own_line& other) { return other.number < each.line; });
    if (place != lines.end() && place->number == each.line) {
      place->time += each.gpu_time + each.idle;
    } else {
      lines.insert(place,
                   {each.line, each.gpu_time + each.idle, each.through + each.module, line_text(each)});
    }
  }
  return all;
}

/// An edit moves the lines below it. So the lines of a function are paired in their order, in the way that
/// leaves the least change.
void pair_lines(const std::vector<own_line>& before, const std::vector<own_line>& after,
                std::vector<moved_time>& changes) {
  // Lines that have the same number or call the same code are paired first.
  const auto cost_of_pair = [](const own_line& one, const own_line& other) {
    const bool is_same = one.number == other.number || (!one.within.empty() && one.within == other.within);
    return std::chrono::abs(one.time - other.time) +
           (is_same ? nanoseconds(0) : std::min(one.time, other.time) / 2);
  };
  std::vector<std::vector<nanoseconds>> costs(before.size() + 1, std::vector<nanoseconds>(after.size() + 1));
  for (std::size_t i = 0; i <= before.size(); ++i) {
    for (std::size_t j = i == 0 ? 1 : 0; j <= after.size(); ++j) {
      nanoseconds& cost = costs[i][j] = nanoseconds::max();
      if (i > 0) cost = costs[i - 1][j] + before[i - 1].time;
      if (j > 0) cost = std::min(cost, costs[i][j - 1] + after[j - 1].time);
      if (i > 0 && j > 0)
        cost = std::min(cost, costs[i - 1][j - 1] + cost_of_pair(before[i - 1], after[j - 1]));
    }
  }
  for (std::size_t i = before.size(), j = after.size(); i + j > 0;) {
    if (i > 0 && j > 0 && costs[i][j] == costs[i - 1][j - 1] + cost_of_pair(before[i - 1], after[j - 1])) {
      const own_line& earlier = before[--i];
      const own_line& later = after[--j];
      changes.push_back(
          {"line",
           earlier.number == later.number ? later.text : cat(later.text, " (was line ", earlier.number, ")"),
           earlier.time, later.time});
    } else if (i > 0 && costs[i][j] == costs[i - 1][j] + before[i - 1].time) {
      --i;
      changes.push_back({"line", before[i].text + " (before only)", before[i].time, {}});
    } else {
      --j;
      changes.push_back({"line", after[j].text, {}, after[j].time});
    }
  }
}

std::vector<moved_time> lines_that_moved(const gpuguard::explanation& before,
                                         const gpuguard::explanation& after) {
  std::vector<moved_time> changes;
  if (before.lines.empty() || after.lines.empty()) return changes;
  lines_by_function earlier = lines_of(before);
  lines_by_function later = lines_of(after);
  for (const auto& entry : later) earlier[entry.first];
  for (const auto& [function, lines] : earlier) pair_lines(lines, later[function], changes);
  keep_changes(changes);
  return changes;
}

std::vector<moved_time> what_moved(const analysed_run& before, const analysed_run& after) {
  std::map<std::pair<std::string, std::string>, moved_time> by_subject;
  const auto entry = [&](const time_use& use) -> moved_time& {
    return by_subject.try_emplace({use.kind, use.subject}, moved_time{use.kind, use.subject}).first->second;
  };
  for (const time_use& use : before.uses) entry(use).before += use.time;
  for (const time_use& use : after.uses) entry(use).after += use.time;
  std::vector<moved_time> changes;
  changes.reserve(by_subject.size());
  for (const auto& each : by_subject) changes.push_back(each.second);
  keep_changes(changes);
  return changes;
}

/// An empty text is not known.
std::vector<std::pair<const char*, std::string>> host_facts(const analysed_run& analysed) {
  const gpuguard::recording& run = analysed.run;
  gpuguard::device_snapshot card;
  for (const gpuguard::device_snapshot& each : run.gpus) {
    if (each.ordinal == analysed.why.gpu) card = each;
  }
  const gpuguard::recorded_software& software = run.software;
  const auto text = [](const auto& known, auto format) { return known ? format(*known) : std::string(); };
  return {{"host", run.host},
          {"GPU", card.name},
          {"GPUs in the job", cat(analysed.why.others.size() + 1)},
          {"top clock", text(card.max_sm_clock_mhz, [](int mhz) { return cat(mhz, " MHz"); })},
          {"power limit", text(card.power_limit_w, [](double watts) { return fixed(watts, 0) + " W"; })},
          {"driver", software.driver},
          {"the driver's CUDA", text(software.driver_cuda_version, cuda_version_text)},
          {"cuDNN", text(software.cudnn_version,
                         [](int version) { return version == 0 ? "none" : cudnn_version_text(version); })},
          {"benchmark mode",
           text(software.benchmark_mode, [](bool on) { return std::string(on ? "on" : "off"); })},
          {"framework", framework_name(run.framework)}};
}

void compare_hosts(comparison& result) {
  const auto before = host_facts(result.before);
  const auto after = host_facts(result.after);
  for (std::size_t i = 0; i < before.size(); ++i) {
    if (before[i].second.empty() || after[i].second.empty()) {
      result.not_compared.emplace_back(before[i].first);
    } else if (before[i].second != after[i].second) {
      result.differences.push_back({before[i].first, before[i].second, after[i].second});
    }
  }
  const std::optional<host_pace> earlier = pace_of(result.before);
  const std::optional<host_pace> later = pace_of(result.after);
  if (earlier && later) result.host_slowness = host_slowness(*earlier, *later);
  if (result.host_slowness)
    result.differences.push_back(
        {"the host's time in a launch", duration_text(earlier->in_launch), duration_text(later->in_launch)});
}

}  // namespace

std::vector<moved_memory> memory_changes(const comparison& result) {
  const gpuguard::memory_use& before = result.before.why.memory;
  const gpuguard::memory_use& after = result.after.why.memory;
  if (!before.peak_bytes || !after.peak_bytes) return {};
  std::vector<moved_memory> moved{{"peak", *before.peak_bytes, *after.peak_bytes}};
  for (const std::string_view kind : held_as::all) {
    const moved_memory each{std::string(kind), bytes_held_as(before.holders, kind),
                            bytes_held_as(after.holders, kind)};
    if (100 * (excess(each.before, each.after) + excess(each.after, each.before)) > *before.peak_bytes)
      moved.push_back(each);
  }
  return moved;
}

comparison compare(const analysed_run& before, const analysed_run& after,
                   std::optional<double> max_regression) {
  comparison result{before, after, max_regression};
  result.changes = what_moved(before, after);
  result.lines = lines_that_moved(before.why, after.why);
  compare_hosts(result);
  judge_regression(result);
  return result;
}

}  // namespace reporting
