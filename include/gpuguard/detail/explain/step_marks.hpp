// Finds steps that the program has marked.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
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
    for (const timed_work& each : line.work)
      launches_.push_back({each.launched_at(), each.is_resident ? each.time.start : each.time.end});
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
  /// Each runs from a launch to the end of all the work up to it.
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

/// A step or an iteration counts for more than a batch, of which a step may hold several.
enum class mark_word { none, batch, step, profiler };

inline mark_word mark_word_in(const std::string& name) {
  if (name == "ProfilerStep") return mark_word::profiler;
  const std::vector<std::string> words = words_of(name);
  if (has_any_word(words,
                   {"norm", "normalization", "normalisation", "matmul", "gemm", "optimizer", "loader"}))
    return mark_word::none;
  if (has_any_word(words, {"batch", "minibatch", "microbatch", "micro", "microstep"}))
    return mark_word::batch;
  return has_any_word(words, {"step", "iter", "iteration", "trainstep", "timestep"}) ? mark_word::step
                                                                                     : mark_word::none;
}

/// It uses the ranges that are called a step, an iteration or a batch, and hold most of the work. Training
/// comes before validation.
inline marked_steps edges_by_marks(const timeline& line) {
  std::map<text_id, std::vector<time_span>> by_text;
  for (const host_range& range : line.run.ranges) by_text[range.name].push_back(range.time);
  std::map<std::string, std::vector<time_span>> by_name;
  for (const auto& [text, spans] : by_text) {
    const std::string name = unnumbered(line.run.text(text));
    if (mark_word_in(name) != mark_word::none)
      by_name[name].insert(by_name[name].end(), spans.begin(), spans.end());
  }
  if (by_name.empty()) return {};

  const launch_order order(line);
  const auto merit = [](const marked_steps& steps) {
    return std::tuple(mark_word_in(steps.name) == mark_word::profiler,
                      !traits_of_name(steps.name).is_validation, mark_word_in(steps.name), steps.work_inside);
  };
  marked_steps best;
  for (auto& [name, marks] : by_name) {
    marked_steps steps = steps_between(name, std::move(marks), order);
    if (steps.edges.empty()) continue;
    // A few marks with little in them are start-up's.
    const std::size_t parts = steps.edges.size() == 2 ? 3 : 10;
    const bool is_minor = parts * steps.work_inside < line.work.size() && steps.edges.size() <= 10;
    if (is_minor && mark_word_in(name) != mark_word::profiler) continue;
    if (best.edges.empty() || merit(steps) > merit(best)) best = std::move(steps);
  }
  return best;
}

GPUGUARD_DETAIL_END_INTERNAL
