#pragma once

// Picks the steps that stand for the run: not the warm-up, not validation, not a pause that comes once.

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include <gpuguard/detail/erase_if.hpp>
#include <gpuguard/detail/explain/new_code.hpp>
#include <gpuguard/detail/explain/repetition.hpp>
#include <gpuguard/detail/explain/step_marks.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct found_steps {
  /// Empty if nothing repeats.
  std::vector<time_span> steady;
  /// From the end of start-up on, with the ones that were left out. Each has a whole step's work or more.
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
  bool has_new_code = false;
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
  erase_where(steps, unwanted);
  return before - steps.size();
}

inline bool keeps_compiling(const candidate_steps& steps) {
  const std::size_t half = steps.size() / 2;
  std::size_t late = 0;
  for (std::size_t i = half; i < steps.size(); ++i) late += steps[i].has_new_code ? 1 : 0;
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
    if ((steps[i].has_new_code && slowness > 1.5) || (count == i && slowness > 2)) count = i + 1;
  }
  return count;
}

/// Far more or less work than the steps' own variation, as with a validation pass inside.
inline std::size_t leave_out_other_work(candidate_steps& steps, bool keep_new_code) {
  std::vector<std::size_t> amounts;
  for (const candidate_step& step : steps) amounts.push_back(step.work);
  const std::size_t median = quantile(amounts, 0.5);
  const std::size_t upper = quantile(amounts, 0.75);
  const std::size_t spread = upper - quantile(amounts, 0.25);
  return leave_out(steps, [&](const candidate_step& step) {
    const std::size_t distance = std::max(step.work, median) - std::min(step.work, median);
    return 2 * distance > median && distance > 3 * spread && !(keep_new_code && step.has_new_code);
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
    if (step.has_new_code && step.time.start < steady.front().time.start) {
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

inline found_steps find_steps(const timeline& line, const new_code& fresh) {
  const marked_steps marked = edges_by_marks(line);
  const std::vector<nanoseconds> edges =
      marked.edges.empty() ? edges_apart_from_tuning(line, fresh.tuning) : marked.edges;
  candidate_steps steps;
  for (std::size_t i = 1; i < edges.size(); ++i) {
    const time_span time{edges[i - 1], edges[i]};
    if (time.length().count() <= 0) continue;
    steps.push_back({time, line.work_before(time.end) - line.work_before(time.start), fresh.shows_in(time)});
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
