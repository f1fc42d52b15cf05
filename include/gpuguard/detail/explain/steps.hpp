// Finding the steps of a recording, and those that are still warming up.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/explain/repetition.hpp>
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

/// When the program was compiling, loading or tuning code.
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

// Finds steps that the program has marked.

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

/// It uses the ranges that are called a step, an iteration or a batch, and hold most of the work.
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

// Picks the steps that stand for the run: not the warm-up, not validation, not a pause that comes once.

struct found_steps {
  /// Empty if nothing repeats.
  std::vector<time_span> steady;
  /// These are all steps after start-up, with the ones that were left out. Each has a whole step's work or
  /// more.
  std::vector<time_span> all;
  /// The name of the ranges that mark them; empty if none do.
  std::string mark;
  /// Compiling, loading or tuning shows in the later steps too.
  bool keeps_compiling = false;
  std::vector<std::string> notes;
};

struct candidate_step {
  time_span time;
  std::size_t work = 0;
  bool has_jit = false;
};

using candidate_steps = std::vector<candidate_step>;

inline nanoseconds median_length(const std::vector<time_span>& spans) {
  std::vector<nanoseconds> lengths;
  lengths.reserve(spans.size());
  for (const time_span& span : spans) lengths.push_back(span.length());
  const nanoseconds lower = quantile(lengths, 0.5);
  if (lengths.size() % 2 == 1) return lower;
  const auto upper = lengths.begin() + static_cast<std::ptrdiff_t>(lengths.size() / 2);
  std::nth_element(lengths.begin(), upper, lengths.end());
  return (lower + *upper) / 2;
}

inline std::vector<time_span> times_of(const candidate_steps& steps, std::size_t from = 0) {
  std::vector<time_span> spans;
  for (std::size_t i = from; i < steps.size(); ++i) spans.push_back(steps[i].time);
  return spans;
}

template <class Unwanted>
std::size_t leave_out(candidate_steps& steps, Unwanted unwanted) {
  const std::size_t before = steps.size();
  stdx::erase_if(steps, unwanted);
  return before - steps.size();
}

inline bool keeps_compiling(const candidate_steps& steps) {
  const std::size_t half = steps.size() / 2;
  std::size_t late = 0;
  for (std::size_t i = half; i < steps.size(); ++i) late += steps[i].has_jit ? 1 : 0;
  // The first validation pass loads kernels in a step or two.
  return late >= 2 && (late == 2 ? 4 : 20) * late >= steps.size() - half;
}

/// Warm-up ends with the last step of the first half that is slow with new code, and the slow ones after it.
inline std::size_t warm_up_steps(const candidate_steps& steps, bool never_ends) {
  const nanoseconds typical = median_length(times_of(steps, steps.size() / 2));
  if (never_ends) return steps.front().time.length() > 2 * typical ? 1 : 0;
  std::size_t count = 0;
  for (std::size_t i = 0; i < steps.size() / 2; ++i) {
    const double slowness = share_of(steps[i].time.length(), typical);
    if ((steps[i].has_jit && slowness > 1.5) || (count == i && slowness > 2)) count = i + 1;
  }
  return count;
}

/// Far more or less work than the steps' own variation, as with a validation pass inside.
inline std::size_t leave_out_other_work(candidate_steps& steps, bool keep_jit) {
  std::vector<std::size_t> amounts;
  for (const candidate_step& step : steps) amounts.push_back(step.work);
  const std::size_t median = quantile(amounts, 0.5);
  const std::size_t upper = quantile(amounts, 0.75);
  const std::size_t spread = upper - quantile(amounts, 0.25);
  return leave_out(steps, [&](const candidate_step& step) {
    const std::size_t distance = std::max(step.work, median) - std::min(step.work, median);
    return 2 * distance > median && distance > 3 * spread && !(keep_jit && step.has_jit);
  });
}

/// A pause that comes back, as a data loader's does, is the step's own. One alone may be a checkpoint.
inline std::size_t leave_out_rare_pauses(candidate_steps& steps) {
  const nanoseconds limit = 3 * median_length(times_of(steps));
  const auto is_slow = [limit](const candidate_step& step) { return step.time.length() > limit; };
  std::size_t pauses = 0;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (is_slow(steps[i]) && (i == 0 || !is_slow(steps[i - 1]))) ++pauses;
  }
  return pauses <= (steps.size() < 100 ? 1U : 2U) ? leave_out(steps, is_slow) : 0;
}

/// All of the steps after start-up. That ends with the last step of the warm-up that has new code, and
/// with any odd steps among the next few. A stretch of less work than a step's, such as a validation batch,
/// counts as part of the step before it.
inline std::vector<time_span> steps_after_start_up(const candidate_steps& all,
                                                   const candidate_steps& steady) {
  std::size_t least_work = steady.front().work;
  for (const candidate_step& step : steady) least_work = std::min(least_work, step.work);
  std::vector<time_span> spans;
  for (const candidate_step& step : all) {
    if (step.has_jit && step.time.start < steady.front().time.start) {
      spans.clear();
    } else if (4 * step.work >= 3 * least_work) {
      spans.push_back(step.time);
    } else if (!spans.empty()) {
      spans.back().end = step.time.end;
    }
  }
  const span_set usual(times_of(steady));
  std::size_t first = 0;
  for (std::size_t i = 0; i < std::max<std::size_t>(3, spans.size() / 10) && i + 1 < spans.size(); ++i) {
    if (!usual.holds(spans[i].start) && spans[i].start < steady.back().time.start) first = i + 1;
  }
  spans.erase(spans.begin(), spans.begin() + static_cast<std::ptrdiff_t>(first));
  return spans;
}

/// A tuner's trials repeat too, but are no part of the pattern.
inline std::vector<nanoseconds> edges_apart_from_tuning(const timeline& line, const span_set& tuning) {
  if (tuning.spans().empty()) return edges_by_repetition(line.work, line.calls);
  work_list own;
  for (const timed_work& each : line.work) {
    if (!tuning.holds(each.time.start)) own.push_back(each);
  }
  return edges_by_repetition(own, line.calls);
}

inline found_steps find_steps(const timeline& line, const jit_spans& jit) {
  const marked_steps marked = edges_by_marks(line);
  const std::vector<nanoseconds> edges =
      marked.edges.empty() ? edges_apart_from_tuning(line, jit.tuning) : marked.edges;
  candidate_steps steps;
  for (std::size_t i = 1; i < edges.size(); ++i) {
    const time_span time{edges[i - 1], edges[i]};
    if (time.length().count() <= 0) continue;
    steps.push_back({time, line.work_before(time.end) - line.work_before(time.start), jit.shows_in(time)});
  }
  found_steps found;
  if (steps.empty()) {
    found.notes.emplace_back("nothing repeats, so the whole span counts as one step");
    return found;
  }
  found.notes.push_back(marked.edges.empty() ? "the steps were found by the repetition in the GPU's work"
                                             : cat("the steps are the ranges named '", marked.name, "'"));

  const candidate_steps all = steps;
  found.keeps_compiling = keeps_compiling(steps);
  steps.erase(steps.begin(),
              steps.begin() + static_cast<std::ptrdiff_t>(warm_up_steps(steps, found.keeps_compiling)));
  constexpr std::size_t enough_to_tell_the_odd_ones = 5;
  if (steps.size() >= enough_to_tell_the_odd_ones) {
    if (const std::size_t count = leave_out_other_work(steps, found.keeps_compiling)) {
      found.notes.push_back(
          cat("left out: ", counted(count, "step"), " with other work, such as validation"));
    }
    if (const std::size_t count = found.keeps_compiling ? 0 : leave_out_rare_pauses(steps)) {
      found.notes.push_back(
          cat("left out: ", counted(count, "step"), " with a pause that does not come back"));
    }
  }
  found.steady = times_of(steps);
  if (!steps.empty()) found.all = steps_after_start_up(all, steps);
  if (!marked.edges.empty()) found.mark = marked.name;
  return found;
}

GPUGUARD_DETAIL_END_INTERNAL
