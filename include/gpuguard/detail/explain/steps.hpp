// Picks the steps that stand for the run: not the warm-up, not validation, not a pause that comes once.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/explain.hpp>

#include <gpuguard/detail/base/peaks.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/explain/jit_spans.hpp>
#include <gpuguard/detail/explain/step_marks.hpp>
#include <gpuguard/detail/explain/updates.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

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
  /// Each quarter of the steps is slower than the one before.
  bool keeps_growing = false;
  step_kind kind = step_kind::uncertain;
  /// A longer recording may show another step.
  bool is_incomplete = false;
  /// A step is a round of updates, with the work before them.
  bool has_rounds = false;
  /// The first says how the steps were found, or why they are uncertain.
  std::vector<std::string> notes;
};

struct candidate_step {
  time_span time;
  std::size_t work = 0;
  bool has_jit = false;
};

using candidate_steps = std::vector<candidate_step>;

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

/// Warm-up ends with the last step of the first half that new code has slowed, and the slow ones after it.
inline std::size_t warm_up_steps(const candidate_steps& steps, bool never_ends) {
  const nanoseconds typical = median_length(times_of(steps, steps.size() / 2));
  if (never_ends) return steps.front().time.length() > 2 * typical ? 1 : 0;
  std::size_t count = 0;
  for (std::size_t i = 0; i < steps.size() / 2; ++i) {
    const double slowness = share_of(steps[i].time.length(), typical);
    if ((steps[i].has_jit && slowness > 1.05) || (count == i && slowness > 2)) count = i + 1;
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

/// Noting the shapes slows the host down. Where most steps have them, they are all that there is to time.
inline void leave_out_labelled(const timeline& line, candidate_steps& steps) {
  candidate_steps rest = steps;
  leave_out(rest, [&line](const candidate_step& step) {
    const auto first = line.work.begin() + static_cast<std::ptrdiff_t>(line.work_before(step.time.start));
    const auto labelled =
        std::count_if(first, first + static_cast<std::ptrdiff_t>(step.work),
                      [](const timed_work& each) { return each.operation() != text_id::none; });
    return 10 * static_cast<std::size_t>(labelled) > step.work;
  });
  if (rest.size() >= 2 && 2 * rest.size() >= steps.size()) steps = std::move(rest);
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

/// The instants at which one step gives way to the next.
struct step_edges {
  std::vector<nanoseconds> edges;
  step_kind kind = step_kind::uncertain;
  /// How they were found, or why they are uncertain.
  std::string note = {};
  std::string mark = {};
  bool is_incomplete = false;
  bool has_rounds = false;
};

inline std::vector<nanoseconds> starts_at(const work_list& work, const std::vector<std::size_t>& cuts) {
  std::vector<nanoseconds> edges;
  edges.reserve(cuts.size());
  for (const std::size_t cut : cuts) edges.push_back(work[cut]->time.start);
  return edges;
}

inline step_edges edges_of_updates(const work_list& work, const weight_updates& updates) {
  step_edges found{starts_at(work, updates.cuts), step_kind::update,
                   "a step runs from one update of the weights to the next"};
  found.has_rounds = updates.in_a_round > 0;
  if (found.has_rounds)
    found.note = cat("a step is a round in which the optimizer runs ", updates.in_a_round,
                     " times, with the work before that");
  if (updates.is_round_doubtful) {
    found.kind = step_kind::uncertain;
    found.note += ", which may be validation";
  }
  if (updates.may_have_rounds) {
    found.kind = step_kind::uncertain;
    found.note =
        "the step is taken to be one update, but much other work came between two, which may come back as "
        "rollouts do";
    found.is_incomplete = true;
  }
  return found;
}

/// Whether two lengths of stretch alternate throughout.
inline bool takes_turns(const std::vector<std::size_t>& cuts) {
  std::size_t turns = 0;
  for (std::size_t i = 3; i < cuts.size(); ++i) {
    const std::size_t length = cuts[i] - cuts[i - 1];
    turns += length == cuts[i - 2] - cuts[i - 3] && length != cuts[i - 1] - cuts[i - 2] ? 1 : 0;
  }
  return turns >= 2 * fewest_repeats && 10 * turns >= 9 * (cuts.size() - 3);
}

inline step_edges edges_of_pairs(const work_list& work, const std::vector<std::size_t>& cuts) {
  std::vector<std::size_t> every_other;
  for (std::size_t i = 0; i < cuts.size(); i += 2) every_other.push_back(cuts[i]);
  return {starts_at(work, every_other), step_kind::uncertain,
          "two kinds of update take turns, and are taken for one step"};
}

/// Why a loop without updates may not be the main one; empty if nothing says so.
inline std::string doubt_without_updates(const timeline& line, const work_list& work,
                                         const weight_updates& updates, const division& loop) {
  const stretch_of_work whole{line, work, loop.first, loop.last};
  const span_set ranges = line.range_spans([](name_traits name) { return name.is_validation; });
  const bool is_training = has_backward_pass(line, work, loop);
  const bool has_rare_update =
      !updates.cuts.empty() && updates.cuts.back() > loop.first && updates.cuts.front() < loop.last;
  if (has_rare_update || (is_training && line.run.program.has_optimizer))
    return "too few updates of the weights were recorded, so the step may be one of several accumulated "
           "batches";
  if (line.run.program.has_optimizer)
    return "the program has an optimizer but made no update, so the step may be validation or a rollout";
  return !is_training && 2 * whole.validation(ranges) > loop.last - loop.first
             ? "the step is named as validation, so training may be yet to come"
             : "";
}

/// PyTorch runs the backward pass on a thread of its own. A stretch with only one of the two threads is a
/// part of a step.
inline bool lacks_a_pass(const timeline& line, const work_list& work, const division& loop) {
  const auto threads_in = [&work](std::size_t first, std::size_t last) {
    std::map<std::uint32_t, std::size_t> launches;
    for (std::size_t i = first; i < last; ++i) {
      if (work[i]->launch != nullptr && work[i]->kind == work_kind::kernel)
        ++launches[work[i]->launch->thread];
    }
    return std::count_if(launches.begin(), launches.end(),
                         [&](const auto& each) { return 10 * each.second > last - first; });
  };
  const std::size_t middle = (loop.cuts.size() - 1) / 2;
  return line.run.framework == framework::pytorch && threads_in(0, work.size()) > 1 &&
         threads_in(loop.cuts[middle], loop.cuts[middle + 1]) == 1;
}

inline step_edges edges_without_marks(const timeline& line, const work_list& work,
                                      const weight_updates& updates) {
  const std::vector<std::size_t>& cuts = updates.cuts;
  // A kernel that is named like an optimizer's may run in start-up too.
  const bool has_updates = updates.is_by_stacks
                               ? cuts.size() >= 2
                               : cuts.size() >= 2 && (cuts.size() > fewest_repeats ||
                                                      3 * (cuts.back() - cuts.front()) >= work.size());
  if (has_updates && (updates.is_by_stacks || updates.in_a_round > 0)) return edges_of_updates(work, updates);

  const repetition found = find_repetition(line, work);
  const division& loop = found.steps;
  if (has_updates) {
    // Several updates may make up one step, as a generator's and a discriminator's do.
    const division regular = divide_at(cuts, count_uploads(work));
    const bool is_within = !regular.cuts.empty() && regular.period < loop.period &&
                           cuts[cuts.size() / 2] < loop.last && cuts[cuts.size() / 2] > loop.first &&
                           10 * regular.regular_work < 6 * loop.regular_work;
    if (!is_within) return takes_turns(cuts) ? edges_of_pairs(work, cuts) : edges_of_updates(work, updates);
  }
  if (loop.cuts.empty())
    return {{}, step_kind::uncertain, "nothing repeats, so the whole span counts as one step"};
  step_edges steps{starts_at(work, loop.cuts), step_kind::uncertain,
                   has_updates ? "" : doubt_without_updates(line, work, updates, loop)};
  if (steps.note.empty() && lacks_a_pass(line, work, loop))
    steps.note = "what repeats has a forward pass or a backward pass, but not both";
  steps.is_incomplete = !steps.note.empty();
  if (steps.note.empty() && found.is_ambiguous)
    steps.note = "a shorter stretch repeats within the step too, which is taken for a layer";
  if (steps.note.empty() && 2 * loop.regular_work < work.size() - loop.first)
    steps.note = "most of the GPU's work lies outside what repeats";
  if (steps.note.empty() && loop.regular_stretches < 3 * fewest_repeats && loop.interruptions > 0)
    steps.note = "only a few stretches are alike, which may be chance";
  if (!steps.note.empty()) return steps;
  return {std::move(steps.edges), step_kind::repetition,
          "the steps were found by the repetition in the GPU's work"};
}

inline step_edges find_edges(const timeline& line, const jit_spans& jit) {
  // A tuner's trials repeat too, but are no part of the pattern.
  work_list work;
  work.reserve(line.work.size());
  for (const timed_work& each : line.work) {
    if (!each.is_resident && (each.phase == phase::optimizer || !jit.tuning.holds(each.time.start)))
      work.push_back(&each);
  }
  const weight_updates updates = find_updates(line, work);
  marked_steps marked = edges_by_marks(line);
  if (marked.edges.empty()) return edges_without_marks(line, work, updates);

  const std::vector<nanoseconds> starts = starts_at(work, updates.cuts);
  const auto updates_within =
      static_cast<std::size_t>(std::lower_bound(starts.begin(), starts.end(), marked.edges.back()) -
                               std::lower_bound(starts.begin(), starts.end(), marked.edges.front()));
  const std::size_t marks = marked.edges.size() - 1;
  const mark_word word = mark_word_in(marked.name);
  const bool is_validation = traits_of_name(marked.name).is_validation;
  const bool is_whole_loop = marks == 1 && updates_within > fewest_repeats && word != mark_word::profiler;
  // Libraries have their `training_step` and `env_step`. A range that is named just `step` is the user's
  // word.
  const bool is_part = word == mark_word::batch || (word == mark_word::step && marked.name != "step" &&
                                                    (updates.is_by_stacks || starts.size() > fewest_repeats));
  const bool is_accumulated = is_part && 3 * updates_within < 2 * marks;
  if (is_whole_loop || (starts.size() >= 2 && (is_accumulated || is_validation)))
    return edges_without_marks(line, work, updates);
  // Training may be yet to come, or a first update.
  const bool is_incomplete =
      is_validation || (is_accumulated && (line.run.program.has_optimizer || !starts.empty()));
  return {std::move(marked.edges), step_kind::marked,
          cat("the steps are the ranges named '", marked.name, "'"), marked.name, is_incomplete};
}

/// Steps that become longer in every quarter of the recording have no length of their own. It is empty if
/// they do not.
inline std::string drift_text(const std::vector<time_span>& steps) {
  constexpr std::size_t quarters = 4;
  constexpr std::size_t fewest_steps = 20;
  if (steps.size() < fewest_steps) return {};
  std::vector<nanoseconds> medians;
  for (std::size_t i = 0; i < quarters; ++i) {
    medians.push_back(
        median_length({steps.begin() + static_cast<std::ptrdiff_t>(i * steps.size() / quarters),
                       steps.begin() + static_cast<std::ptrdiff_t>((i + 1) * steps.size() / quarters)}));
    if (i > 0 && share_of(medians[i], medians[i - 1]) < 1.05) return {};
  }
  return cat("the steps keep growing, from ", duration_text(medians.front()), " to ",
             duration_text(medians.back()), " within the recording");
}

inline found_steps find_steps(const timeline& line, const jit_spans& jit) {
  const step_edges edges = find_edges(line, jit);
  candidate_steps steps;
  for (std::size_t i = 1; i < edges.edges.size(); ++i) {
    const time_span time{edges.edges[i - 1], edges.edges[i]};
    if (time.length().count() <= 0) continue;
    steps.push_back({time, line.work_before(time.end) - line.work_before(time.start), jit.shows_in(time)});
  }
  found_steps found;
  found.notes.push_back(edges.note);
  if (steps.empty()) return found;
  found.kind = edges.kind;
  if (edges.kind == step_kind::uncertain)
    found.notes.front() += "; a range named `step` around each step settles it";
  found.mark = edges.mark;
  found.is_incomplete = edges.is_incomplete;
  found.has_rounds = edges.has_rounds;
  if (steps.size() == 1 && edges.kind == step_kind::update) {
    found.kind = step_kind::uncertain;
    found.notes.front() = "only one step lies between two updates of the weights, and it may be the warm-up";
    found.is_incomplete = true;
  }

  const candidate_steps all = steps;
  found.keeps_compiling = keeps_compiling(steps);
  steps.erase(steps.begin(),
              steps.begin() + static_cast<std::ptrdiff_t>(warm_up_steps(steps, found.keeps_compiling)));
  if (!found.keeps_compiling) leave_out_labelled(line, steps);
  constexpr std::size_t enough_to_tell_the_odd_ones = 5;
  if (steps.size() >= enough_to_tell_the_odd_ones) {
    const nanoseconds before = span_set(times_of(steps)).total();
    if (const std::size_t count = leave_out_other_work(steps, found.keeps_compiling)) {
      const double share = 1 - share_of(span_set(times_of(steps)).total(), before);
      found.notes.push_back(cat("left out: ", counted(count, "step"),
                                " with other work, such as validation, in ", percent_text(share),
                                " of the time"));
      if (share > 0.5 && count >= fewest_repeats && found.kind != step_kind::marked) {
        found.kind = step_kind::uncertain;
        found.notes.front() =
            "most of the time goes to other work that comes back every few steps; to have it judged, put a "
            "range named `step` around that work and the steps before it";
      }
    }
    if (const std::size_t count = found.keeps_compiling ? 0 : leave_out_rare_pauses(steps)) {
      found.notes.push_back(
          cat("left out: ", counted(count, "step"), " with a pause that does not come back"));
    }
  }
  found.steady = times_of(steps);
  const std::string drift = drift_text(found.steady);
  found.keeps_growing = !drift.empty();
  if (found.keeps_growing && found.kind != step_kind::uncertain) {
    found.kind = step_kind::uncertain;
    found.notes.insert(found.notes.begin(), drift);
  }
  if (!steps.empty()) found.all = steps_after_start_up(all, steps);
  return found;
}

GPUGUARD_DETAIL_END_INTERNAL
