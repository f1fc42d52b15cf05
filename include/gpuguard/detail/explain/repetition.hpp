// Finds steps in work that nobody has marked. Any kernel that comes once in each step divides the work into
// stretches of like length; one that comes once in each layer does not.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include <gpuguard/detail/explain/timeline.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

using work_list = std::vector<const timed_work*>;

/// One way to divide the work: at each return of a landmark.
struct division {
  /// Places in the work.
  std::vector<std::size_t> cuts;
  /// The median length of a stretch, in pieces of work.
  std::size_t period = 0;
  /// The work in stretches of about that length, and where it begins and ends.
  std::size_t regular_work = 0;
  std::size_t first = 0;
  std::size_t last = 0;
  std::size_t regular_stretches = 0;
  /// How often other stretches come between those.
  std::size_t interruptions = 0;
  bool uploads_each_time = false;
};

inline constexpr std::size_t fewest_repeats = 3;

inline division divide_at(std::vector<std::size_t> cuts, const std::vector<std::size_t>& uploads_before) {
  division result;
  if (cuts.size() <= fewest_repeats) return result;
  std::vector<std::size_t> lengths;
  for (std::size_t i = 1; i < cuts.size(); ++i) lengths.push_back(cuts[i] - cuts[i - 1]);
  result.period = quantile(lengths, 0.5);
  std::size_t with_upload = 0;
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    if (4 * lengths[i] < 3 * result.period || 4 * lengths[i] > 5 * result.period) continue;
    if (result.regular_stretches++ == 0) result.first = result.last = cuts[i];
    if (result.last != cuts[i]) ++result.interruptions;
    result.last = cuts[i + 1];
    result.regular_work += lengths[i];
    if (uploads_before[cuts[i + 1]] > uploads_before[cuts[i]]) ++with_upload;
  }
  result.uploads_each_time = 10 * with_upload >= 9 * result.regular_stretches;
  result.cuts = std::move(cuts);
  return result;
}

inline constexpr std::uint64_t first_kernel_name = 8;

/// The numbers start at 2. A copy is known by its kind.
inline std::uint64_t name_of(const gpu_work& work) {
  return work.kind == work_kind::kernel ? first_kernel_name + static_cast<std::uint64_t>(work.name)
                                        : 2 + static_cast<std::uint64_t>(work.kind);
}

/// What tells a piece of work from the others of its step. A matrix kernel's name changes with the shape, and
/// its stack does not.
inline std::uint64_t identity_of(const timed_work& work) {
  const bool has_own_stack =
      work.stack != stack_id::none && work.launch != nullptr && work.launch->kind == call_kind::launch;
  if (!has_own_stack) return name_of(work);
  return mixed(mixed(0, static_cast<std::uint64_t>(work.stack)),
               is_matrix(work.traits.kind) ? 0 : name_of(work));
}

/// The places of each name, and of each pair of neighbours, as some loops use no kernel just once. A pause or
/// a wait counts as a neighbour: it may be all that parts two steps.
inline std::vector<std::vector<std::size_t>> landmarks(const work_list& work,
                                                       const std::vector<timed_call>& calls) {
  using namespace std::chrono_literals;
  std::vector<nanoseconds> waits;
  for (const timed_call& call : calls) {
    if (call.kind == call_kind::wait) waits.push_back(call.time.start);
  }
  std::vector<std::vector<std::size_t>> places;
  std::unordered_map<std::uint64_t, std::size_t> index;
  const auto note = [&](std::uint64_t before, std::uint64_t name, std::size_t place) {
    const std::size_t slot = index.emplace(mixed(mixed(0, before), name), places.size()).first->second;
    if (slot == places.size()) places.emplace_back();
    places[slot].push_back(place);
  };

  constexpr std::uint64_t anything = 0;
  constexpr std::uint64_t pause = 1;
  for (std::size_t i = 0; i < work.size(); ++i) {
    const timed_work& each = *work[i];
    note(anything, identity_of(each), i);
    if (i == 0) continue;
    const timed_work& before = *work[i - 1];
    note(identity_of(before), identity_of(each), i);
    const auto wait = std::upper_bound(waits.begin(), waits.end(), before.launched_at());
    if ((wait != waits.end() && *wait < each.launched_at()) || each.time.start - before.time.end > 500us) {
      note(pause, identity_of(each), i);
    }
  }
  return places;
}

/// Whether one stretch runs much the same kernels as the next. A matrix kernel's name changes with the shape.
inline bool looks_alike(const work_list& work, const division& stretches) {
  const auto kernels_of = [&](std::size_t stretch) {
    std::vector<std::uint64_t> names;
    for (std::size_t i = stretches.cuts[stretch]; i < stretches.cuts[stretch + 1]; ++i) {
      names.push_back(is_matrix(work[i]->traits.kind) ? 0 : name_of(*work[i]));
    }
    std::sort(names.begin(), names.end());
    return names;
  };
  constexpr std::size_t most_pairs = 12;
  const std::size_t count = stretches.cuts.size() - 2;
  const std::size_t first = count > most_pairs ? (count - most_pairs) * 2 / 3 : 0;
  std::size_t votes = 0;
  std::vector<std::uint64_t> next = kernels_of(first);
  for (std::size_t i = first; i < first + std::min(count, most_pairs); ++i) {
    const std::vector<std::uint64_t> one = std::exchange(next, kernels_of(i + 1));
    std::vector<std::uint64_t> shared;
    std::set_intersection(one.begin(), one.end(), next.begin(), next.end(), std::back_inserter(shared));
    // Copies alone are a model on its way to the GPU.
    const bool computes = one.front() == 0 || one.back() >= first_kernel_name;
    if (computes && 10 * shared.size() >= 7 * std::max(one.size(), next.size())) ++votes;
  }
  return 2 * votes >= std::min(count, most_pairs);
}

/// A single kernel again and again is a step only for want of anything else. A new batch each time makes one,
/// whatever comes in between.
inline bool is_whole(const division& each) {
  return each.period > 1 && (each.interruptions <= 1 || each.uploads_each_time);
}

inline bool is_better(const division& one, const division& other) {
  if (is_whole(one) != is_whole(other)) return is_whole(one);
  if (is_whole(one) && one.uploads_each_time != other.uploads_each_time) return one.uploads_each_time;
  if (is_whole(one) && 3 * one.period < 2 * other.period) return true;
  if (is_whole(one) && 3 * other.period < 2 * one.period) return false;
  return one.regular_work > other.regular_work;
}

/// The divisions that explain most of the work. A loop that ends before another begins was start-up.
inline std::vector<division> major_divisions(std::vector<division> all) {
  std::size_t most_work = 0;
  for (const division& each : all) most_work = std::max(most_work, each.regular_work);
  stdx::erase_if(all, [most_work](const division& each) { return 2 * each.regular_work < most_work; });
  std::size_t latest_start = 0;
  for (const division& each : all) latest_start = std::max(latest_start, each.first);
  stdx::erase_if(all, [latest_start](const division& each) { return each.last <= latest_start; });
  return all;
}

/// What a stretch of one division holds besides several stretches of a finer one.
struct extra_work {
  std::size_t pieces = 0;
  /// It is a little work and a download, as for logging now and then.
  bool is_read_out = false;
};

inline extra_work extra_work_in(const work_list& work, const division& coarse, const division& fine) {
  std::size_t stretch = (coarse.cuts.size() - 1) / 2;
  while (stretch + 2 < coarse.cuts.size() && coarse.cuts[stretch + 1] - coarse.cuts[stretch] != coarse.period)
    ++stretch;
  const std::size_t first = coarse.cuts[stretch];
  const std::size_t last = coarse.cuts[stretch + 1];
  const auto inner = static_cast<std::size_t>(std::lower_bound(fine.cuts.begin(), fine.cuts.end(), last) -
                                              std::lower_bound(fine.cuts.begin(), fine.cuts.end(), first));
  if (inner < 2 || last - first <= inner * fine.period) return {};
  std::unordered_map<std::uint64_t, std::size_t> counts;
  for (std::size_t i = first; i < last; ++i) ++counts[identity_of(*work[i])];
  nanoseconds all{0};
  nanoseconds extra{0};
  bool downloads = false;
  bool uploads = false;
  for (std::size_t i = first; i < last; ++i) {
    all += work[i]->time.length();
    if (2 * counts[identity_of(*work[i])] > inner) continue;
    extra += work[i]->time.length();
    downloads = downloads || work[i]->kind == work_kind::download;
    uploads = uploads || work[i]->kind == work_kind::upload;
  }
  const bool is_little = 3 * static_cast<nanoseconds::rep>(inner) * extra < all;
  return {last - first - inner * fine.period, downloads && !uploads && is_little};
}

struct repetition {
  division steps;
  /// A shorter stretch repeats too, and might be the step.
  bool is_ambiguous = false;
};

/// A layer has a forward pass or a backward pass, and a step has both.
inline bool has_backward_pass(const timeline& line, const work_list& work, const division& stretches) {
  const std::size_t middle = (stretches.cuts.size() - 1) / 2;
  for (std::size_t i = stretches.cuts[middle]; i < stretches.cuts[middle + 1]; ++i) {
    if (work[i]->phase == phase::backward ||
        contains_any(lower_case(line.run.text(work[i]->name)), {"backward", "bwd", "grad"}))
      return true;
  }
  return false;
}

/// The shortest period that explains the work without leaving a longer one inside it.
inline repetition best_repetition(const timeline& line, const work_list& work,
                                  const std::vector<division>& major) {
  const auto best_where = [&major](auto is_candidate) {
    const division* best = nullptr;
    for (const division& each : major) {
      if (is_candidate(each) && (best == nullptr || is_better(each, *best))) best = &each;
    }
    return best;
  };
  const division* best = best_where([](const division&) { return true; });
  if (best == nullptr) return {};
  if (best->uploads_each_time) return {*best};
  const division* finer =
      best_where([best](const division& each) { return each.period > 1 && 2 * each.period <= best->period; });
  if (finer != nullptr && extra_work_in(work, *best, *finer).is_read_out) return {*finer};

  // A model's last few kernels hardly lengthen its last layer.
  const division* coarser =
      best_where([best](const division& each) { return is_whole(each) && each.period >= 2 * best->period; });
  if (coarser == nullptr || has_backward_pass(line, work, *best)) return {*best};
  const extra_work extra = extra_work_in(work, *coarser, *best);
  return extra.pieces == 0 || extra.is_read_out ? repetition{*best} : repetition{*coarser, true};
}

inline std::vector<std::size_t> count_uploads(const work_list& work) {
  std::vector<std::size_t> before{0};
  for (const timed_work* each : work) before.push_back(before.back() + (is_batch(*each) ? 1 : 0));
  return before;
}

/// The places where the model that does most of the work is called. Without a backward pass, each call is a
/// step.
inline std::vector<std::size_t> calls_of_model(const timeline& line, const work_list& work) {
  const auto model_of = [&](std::size_t place) { return line.stacks[work[place]->stack].outermost_module; };
  std::map<stack_id, std::size_t> amounts;
  for (std::size_t i = 0; i < work.size(); ++i) {
    if (work[i]->phase == phase::backward) return {};
    ++amounts[model_of(i)];
  }
  if (2 * amounts[stack_id::none] >= work.size()) return {};
  amounts.erase(stack_id::none);
  const auto by_count = [](const auto& a, const auto& b) { return a.second < b.second; };
  const stack_id model = std::max_element(amounts.begin(), amounts.end(), by_count)->first;
  std::map<std::uint64_t, std::size_t> entries;
  bool has_children = false;
  for (std::size_t i = 0; i < work.size(); ++i) {
    if (model_of(i) != model) continue;
    has_children = has_children || line.stacks[work[i]->stack].module != model;
    if (i == 0 || model_of(i - 1) != model) ++entries[identity_of(*work[i])];
  }
  const std::uint64_t entry = std::max_element(entries.begin(), entries.end(), by_count)->first;
  std::vector<std::size_t> places;
  for (std::size_t i = 0; i < work.size() && has_children; ++i) {
    if (identity_of(*work[i]) == entry && (i == 0 || identity_of(*work[i - 1]) != entry)) places.push_back(i);
  }
  return places;
}

/// Its cuts are empty if nothing repeats.
inline repetition find_repetition(const timeline& line, const work_list& work) {
  const std::vector<std::size_t> uploads_before = count_uploads(work);
  if (division calls = divide_at(calls_of_model(line, work), uploads_before);
      2 * calls.regular_work > work.size())
    return {std::move(calls)};
  std::vector<division> all;
  std::unordered_map<std::size_t, bool> alike_by_period;
  for (std::vector<std::size_t>& places : landmarks(work, line.calls)) {
    division each = divide_at(std::move(places), uploads_before);
    // A few like stretches among much else come about by chance.
    const std::size_t needed = 2 * each.regular_work >= work.size() ? fewest_repeats : 3 * fewest_repeats;
    if (each.regular_stretches < needed) continue;
    // Hundreds of landmarks give the same steps, or steps within a percent of those.
    std::size_t unit = 1;
    while (each.period >= 200 * unit) unit *= 2;
    const auto [verdict, is_new] = alike_by_period.emplace(each.period / unit * unit, false);
    if (is_new || (!verdict->second && each.period < 100)) verdict->second = looks_alike(work, each);
    if (verdict->second) all.push_back(std::move(each));
  }
  repetition found = best_repetition(line, work, major_divisions(std::move(all)));
  return 10 * found.steps.regular_work < work.size() ? repetition() : found;
}

GPUGUARD_DETAIL_END_INTERNAL
