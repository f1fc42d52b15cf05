#pragma once

// Finds steps that the program has marked.

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/explain/timeline.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// "step" for "step 12" and "step#12".
inline std::string unnumbered(const std::string& name) {
  const std::size_t last = name.find_last_not_of("0123456789");
  if (last == std::string::npos || last + 1 == name.size()) return name;
  const std::size_t word_end = name.find_last_not_of(" #:=", last);
  return word_end == last || word_end == std::string::npos ? name : name.substr(0, word_end + 1);
}

struct marked_steps {
  std::string name;
  std::vector<nanoseconds> edges;
  std::size_t work_inside = 0;
};

/// The work in the order of its launch.
class launch_order {
 public:
  explicit launch_order(const timeline& line) {
    for (const timed_work& each : line.work) launches_.push_back({each.launched_at(), each.time.end});
    std::sort(launches_.begin(), launches_.end(), [](time_span a, time_span b) { return a.start < b.start; });
    for (std::size_t i = 1; i < launches_.size(); ++i) {
      launches_[i].end = std::max(launches_[i].end, launches_[i - 1].end);
    }
  }

  [[nodiscard]] std::size_t count_before(nanoseconds instant) const {
    const auto found = std::partition_point(launches_.begin(), launches_.end(),
                                            [instant](time_span each) { return each.start < instant; });
    return static_cast<std::size_t>(found - launches_.begin());
  }

  /// When the host has reached `instant`, and the GPU has finished all that was launched before.
  [[nodiscard]] nanoseconds settled(nanoseconds instant) const {
    const std::size_t count = count_before(instant);
    return count == 0 ? instant : std::max(instant, launches_[count - 1].end);
  }

 private:
  /// From each launch to the end of all the work up to it.
  std::vector<time_span> launches_;
};

/// A step runs from the end of the one before, so whatever lies between two marks counts too.
inline marked_steps steps_between(const std::string& name, std::vector<time_span> marks,
                                  const launch_order& order) {
  std::sort(marks.begin(), marks.end(), [](time_span a, time_span b) { return a.start < b.start; });
  marked_steps steps{name, {}, 0};
  time_span covered{nanoseconds::min(), nanoseconds::min()};
  for (const time_span& mark : marks) {
    const std::size_t inside = order.count_before(mark.end) - order.count_before(mark.start);
    if (inside == 0 || mark.start < covered.end) continue;
    if (steps.edges.empty()) steps.edges.push_back(order.settled(covered.start = mark.start));
    steps.edges.push_back(order.settled(covered.end = mark.end));
    steps.work_inside += inside;
  }
  // Such as "optimizer step", or "load batch".
  const bool is_only_a_part =
      2 * steps.work_inside < order.count_before(covered.end) - order.count_before(covered.start);
  return is_only_a_part ? marked_steps() : steps;
}

/// By the ranges that are called a step, an iteration or a batch, and hold most of the work.
inline marked_steps edges_by_marks(const timeline& line) {
  std::map<text_id, std::vector<time_span>> by_text;
  for (const host_range& range : line.run.ranges) by_text[range.name].push_back(range.time);
  std::map<std::string, std::vector<time_span>> by_name;
  for (const auto& [text, spans] : by_text) {
    const std::string name = unnumbered(line.run.text(text));
    if (contains_any(lower_case(name), {"step", "iter", "batch"})) {
      by_name[name].insert(by_name[name].end(), spans.begin(), spans.end());
    }
  }

  const launch_order order(line);
  marked_steps best;
  for (auto& [name, marks] : by_name) {
    marked_steps steps = steps_between(name, std::move(marks), order);
    if (name == "ProfilerStep" && !steps.edges.empty()) return steps;
    // One range alone may as well hold the whole loop.
    if (steps.edges.size() > 2 && steps.work_inside > best.work_inside) best = std::move(steps);
  }
  return best;
}

GPUGUARD_DETAIL_END_INTERNAL
