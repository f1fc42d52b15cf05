// Finds steps in work that nobody has marked. Any kernel that comes once in each step divides the work into
// stretches of like length; one that comes once in each layer does not.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <unordered_map>
#include <utility>
#include <vector>

#include <gpuguard/detail/explain/timeline.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

using work_list = std::vector<timed_work>;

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
    const std::size_t slot = index.emplace(before << 32U | name, places.size()).first->second;
    if (slot == places.size()) places.emplace_back();
    places[slot].push_back(place);
  };

  constexpr std::uint64_t anything = 0;
  constexpr std::uint64_t pause = 1;
  for (std::size_t i = 0; i < work.size(); ++i) {
    const timed_work& each = work[i];
    note(anything, name_of(each), i);
    if (i == 0) continue;
    const timed_work& before = work[i - 1];
    note(name_of(before), name_of(each), i);
    const auto wait = std::upper_bound(waits.begin(), waits.end(), before.launched_at());
    if ((wait != waits.end() && *wait < each.launched_at()) || each.time.start - before.time.end > 500us) {
      note(pause, name_of(each), i);
    }
  }
  return places;
}

/// The first optimizer kernel after matrix work.
inline std::vector<std::size_t> optimizer_updates(const work_list& work) {
  std::vector<std::size_t> places;
  bool has_computed = false;
  for (std::size_t i = 0; i < work.size(); ++i) {
    const kernel_kind role = work[i].role;
    if (role == kernel_kind::optimizer && std::exchange(has_computed, false)) places.push_back(i);
    has_computed = has_computed || is_matrix(role);
  }
  return places;
}

/// Whether one stretch runs much the same kernels as the next. A matrix kernel's name changes with the shape.
inline bool looks_alike(const work_list& work, const division& stretches) {
  const auto kernels_of = [&](std::size_t stretch) {
    std::vector<std::uint64_t> names;
    for (std::size_t i = stretches.cuts[stretch]; i < stretches.cuts[stretch + 1]; ++i) {
      names.push_back(is_matrix(work[i].role) ? 0 : name_of(work[i]));
    }
    std::sort(names.begin(), names.end());
    return names;
  };
  constexpr std::size_t most_pairs = 12;
  const std::size_t count = stretches.cuts.size() - 2;
  const std::size_t first = count > most_pairs ? (count - most_pairs) * 2 / 3 : 0;
  std::size_t votes = 0;
  for (std::size_t i = first; i < first + std::min(count, most_pairs); ++i) {
    const std::vector<std::uint64_t> one = kernels_of(i);
    const std::vector<std::uint64_t> next = kernels_of(i + 1);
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

/// The shortest period that explains the work without leaving a longer one inside it.
inline division best_division(std::vector<division> all) {
  std::size_t most_work = 0;
  for (const division& each : all) most_work = std::max(most_work, each.regular_work);
  const auto is_major = [most_work](const division& each) { return 2 * each.regular_work >= most_work; };
  // A loop that ends before another begins was start-up.
  std::size_t latest_start = 0;
  for (const division& each : all) {
    if (is_major(each)) latest_start = std::max(latest_start, each.first);
  }
  division* best = nullptr;
  for (division& each : all) {
    if (is_major(each) && each.last > latest_start && (best == nullptr || is_better(each, *best)))
      best = &each;
  }
  return best != nullptr ? std::move(*best) : division();
}

/// The instants at which one step gives way to the next; none if nothing repeats.
inline std::vector<nanoseconds> edges_by_repetition(const work_list& work,
                                                    const std::vector<timed_call>& calls) {
  std::vector<std::size_t> uploads_before{0};
  for (const timed_work& each : work) {
    // Smaller ones are settings and scalars, which come at any rate.
    constexpr std::uint64_t smallest_batch = 256;
    const bool is_batch = each.kind == work_kind::upload && each.bytes >= smallest_batch;
    uploads_before.push_back(uploads_before.back() + (is_batch ? 1 : 0));
  }
  std::vector<division> all;
  std::unordered_map<std::size_t, bool> alike_by_period;
  for (std::vector<std::size_t>& places : landmarks(work, calls)) {
    division each = divide_at(std::move(places), uploads_before);
    // A few like stretches among much else come about by chance.
    const std::size_t needed = 2 * each.regular_work >= work.size() ? fewest_repeats : 3 * fewest_repeats;
    if (each.regular_stretches < needed) continue;
    // Hundreds of landmarks give the same steps.
    const auto [verdict, is_new] = alike_by_period.emplace(each.period, false);
    if (is_new || (!verdict->second && each.period < 100)) verdict->second = looks_alike(work, each);
    if (verdict->second) all.push_back(std::move(each));
  }
  division chosen = best_division(std::move(all));

  // An update of the weights ends a step, however many batches or time steps went into it. But several
  // updates may make up one step, as a generator's and a discriminator's do.
  division updates = divide_at(optimizer_updates(work), uploads_before);
  const bool is_part_of_a_step =
      updates.period < chosen.period && 10 * updates.regular_work < 6 * chosen.regular_work;
  if (!updates.cuts.empty() && !is_part_of_a_step) {
    chosen = std::move(updates);
  } else if (10 * chosen.regular_work < work.size()) {
    return {};
  }

  std::vector<nanoseconds> edges;
  edges.reserve(chosen.cuts.size());
  for (const std::size_t cut : chosen.cuts) edges.push_back(work[cut].time.start);
  return edges;
}

GPUGUARD_DETAIL_END_INTERNAL
