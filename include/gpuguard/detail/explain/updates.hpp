// Finds the updates of the weights. One ends a step, however many batches or time steps went into it.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include <gpuguard/detail/explain/repetition.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct weight_updates {
  /// Places in the work.
  std::vector<std::size_t> cuts;
  /// The stacks show PyTorch's optimizers. Otherwise the kernels' names are all that tells.
  bool is_by_stacks = false;
  /// How many updates lie between two cuts, if other work comes back after that many; otherwise 0.
  std::size_t in_a_round = 0;
  /// Much other work has come between two updates, but not yet again.
  bool may_have_rounds = false;
  /// The other work of a round may be validation.
  bool is_round_doubtful = false;
};

/// Where several lines update, as a generator's and a discriminator's do, a step ends at the one that does so
/// least often.
inline std::vector<std::size_t> of_rarest_line(const timeline& line, const work_list& work,
                                               const std::vector<std::size_t>& all) {
  std::map<stack_id, std::vector<std::size_t>> by_line;
  for (const std::size_t place : all) by_line[line.stacks[work[place]->stack].own].push_back(place);
  if (by_line.empty()) return {};
  const std::vector<std::size_t>* most = &by_line.begin()->second;
  for (const auto& entry : by_line) {
    if (entry.second.size() > most->size()) most = &entry.second;
  }
  // A rarer one is an extra that comes now and then, such as a regulariser.
  constexpr std::size_t most_in_a_step = 10;
  const std::vector<std::size_t>* rarest = most;
  for (const auto& [own, places] : by_line) {
    const bool runs_throughout = places.size() >= fewest_repeats && places.front() < most->back() &&
                                 places.back() > most->front() &&
                                 2 * (places.back() - places.front()) >= most->back() - most->front();
    if (runs_throughout && places.size() < rarest->size() && most_in_a_step * places.size() >= most->size())
      rarest = &places;
  }
  return *rarest;
}

/// The work between two cuts.
struct stretch_of_work {
  const timeline& line;
  const work_list& work;
  std::size_t first;
  std::size_t last;

  /// How often each piece of work comes.
  [[nodiscard]] std::map<std::uint64_t, std::size_t> counts() const {
    std::map<std::uint64_t, std::size_t> seen;
    for (std::size_t i = first; i < last; ++i) ++seen[identity_of(*work[i])];
    return seen;
  }

  [[nodiscard]] std::size_t validation(const span_set& ranges) const {
    std::size_t count = 0;
    for (std::size_t i = first; i < last; ++i)
      count += line.stacks[work[i]->place].is_validation || ranges.holds(work[i]->launched_at()) ? 1 : 0;
    return count;
  }

  /// A rollout draws its actions, and a validation pass draws nothing.
  [[nodiscard]] bool draws_random_numbers() const {
    text_memo<bool> draws(line.run.texts, [](std::string_view name) {
      return contains_any(lower_case(name), {"distribution", "multinomial", "rand", "philox", "threefry"});
    });
    for (std::size_t i = first; i < last; ++i) {
      if (draws(work[i]->name)) return true;
    }
    return false;
  }
};

/// Updates may come in rounds, with other work between them. That work belongs to the step if there is much
/// of it, as of rollouts, or if the updates have little of its variety, as where an optimizer takes one layer
/// at a time. A validation pass has neither.
inline void find_rounds(const timeline& line, const work_list& work, weight_updates& updates) {
  const std::vector<std::size_t>& cuts = updates.cuts;
  if (cuts.size() < 3) return;
  std::vector<std::size_t> lengths;
  for (std::size_t i = 1; i < cuts.size(); ++i) lengths.push_back(cuts[i] - cuts[i - 1]);
  const std::size_t usual = quantile(lengths, 0.25);
  std::vector<std::size_t> long_ones;
  std::size_t in_long_ones = 0;
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] < 3 * usual) continue;
    long_ones.push_back(i);
    in_long_ones += lengths[i];
  }
  if (long_ones.empty()) return;
  const std::size_t example = long_ones[long_ones.size() / 2];
  const std::size_t short_one =
      static_cast<std::size_t>(std::find(lengths.rbegin(), lengths.rend(), usual).base() - lengths.begin()) -
      1;
  const stretch_of_work other{line, work, cuts[example], cuts[example + 1]};
  const stretch_of_work update{line, work, cuts[short_one], cuts[short_one + 1]};
  const span_set ranges = line.range_spans([](name_traits name) { return name.is_validation; });
  if (2 * other.validation(ranges) > lengths[example] && 2 * update.validation(ranges) < usual) return;
  std::map<std::uint64_t, std::size_t> in_other = other.counts();
  const std::map<std::uint64_t, std::size_t> in_update = update.counts();
  const bool has_more_variety = 4 * in_other.size() >= 7 * in_update.size();
  std::size_t multiplied = 0;
  for (const auto& [identity, count] : in_update) multiplied += in_other[identity] > 2 * count ? 1 : 0;
  // More of all that an update does is a longer step.
  if (!has_more_variety && 4 * multiplied >= 3 * in_update.size()) return;
  const bool is_much = 4 * (in_long_ones - long_ones.size() * usual) >= cuts.back() - cuts.front();
  if (!is_much && (!has_more_variety || 20 * in_long_ones < cuts.back() - cuts.front())) return;

  std::vector<std::size_t> rounds;
  // The first round's other work comes before the first update.
  if (4 * cuts.front() >= 3 * lengths[example] && long_ones.size() < fewest_repeats) rounds.push_back(0);
  for (const std::size_t each : long_ones) rounds.push_back(each + 1);
  updates.may_have_rounds = is_much && rounds.size() < 2;
  if (rounds.size() < 2) return;
  std::vector<std::size_t> counts;
  for (std::size_t i = 1; i < rounds.size(); ++i) counts.push_back(rounds[i] - rounds[i - 1]);
  // Steps that only vary in length have no rhythm. A round may end early, but is then mostly other work.
  const bool is_most = 2 * (in_long_ones - long_ones.size() * usual) >= cuts.back() - cuts.front();
  if (quantile(counts, 0.25) < 2 || (!is_most && 2 * quantile(counts, 0.75) > 3 * quantile(counts, 0.25)))
    return;
  updates.is_round_doubtful = !has_more_variety && !other.draws_random_numbers();
  updates.in_a_round = quantile(counts, 0.5);
  for (std::size_t& each : rounds) each = cuts[each];
  updates.cuts = std::move(rounds);
}

inline weight_updates find_updates(const timeline& line, const work_list& work) {
  weight_updates updates;
  updates.is_by_stacks =
      stdx::any_of(work, [&line](const timed_work* each) { return line.stacks[each->stack].is_update; });
  bool has_computed = false;
  for (std::size_t i = 0; i < work.size(); ++i) {
    const timed_work& each = *work[i];
    const bool is_update =
        updates.is_by_stacks ? line.stacks[each.stack].is_update : each.is(kernel_kind::optimizer);
    if (is_update && std::exchange(has_computed, false)) updates.cuts.push_back(i);
    has_computed =
        has_computed || (!is_update && (is_matrix(each.traits.kind) || each.phase == phase::backward));
  }
  if (updates.is_by_stacks) updates.cuts = of_rarest_line(line, work, updates.cuts);
  find_rounds(line, work, updates);
  return updates;
}

GPUGUARD_DETAIL_END_INTERNAL
