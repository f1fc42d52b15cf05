// Which lines pile memory up, and when it will run out.

#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/checks/findings.hpp>
#include <gpuguard/detail/explain/advice.hpp>
#include <gpuguard/detail/explain/memory_facts.hpp>
#include <gpuguard/detail/explain/program_signs.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// What a rule on memory finds.
struct memory_cause {
  std::string text;
  /// The line that the fix is for.
  stack_id stack = stack_id::none;
  seen::signs signs = {};
  /// How many parts the batch should be split into.
  std::uint64_t parts = 0;
  /// An estimate of how much more memory the whole step needs.
  std::uint64_t lack = 0;
};

/// It picks the words of a fix. A program may use several pools.
inline seen::sign framework_with(pool_kind pool) {
  if (pool == pool_kind::pytorch) return seen::pytorch;
  if (pool == pool_kind::jax) return seen::jax;
  return pool == pool_kind::cupy ? seen::cupy : seen::cuda;
}

/// The place, with the user's own lines that lead there.
inline std::string callers_text(const stack_tree& stacks, stack_id stack) {
  constexpr int most_callers = 2;
  std::string text = stacks.place_text(stack);
  stack_id own = stacks[stack].own;
  for (int i = 0; i < most_callers && own != stack_id::none; ++i) {
    own = stacks[stacks[own].caller].own;
    if (own != stack_id::none) text += ", called from " + frame_text(stacks[own]);
  }
  return text;
}

inline step_finding memory_finding(const memory_facts& facts, const char* check, status weight,
                                   std::string summary, std::string evidence, const memory_cause& cause) {
  step_finding result{{check, weight, {}, std::move(summary), std::move(evidence)}};
  result.source = facts.source_of(cause.stack);
  result.place = callers_text(facts.stacks, cause.stack);
  result.edits =
      choose_edits(check, cause.signs,
                   {result.source.empty() ? "that code" : result.source, {}, {cat(cause.parts), {}}}, {});
  result.fix = fix_text(result.edits, false);
  return result;
}

inline std::uint64_t bytes_of(const std::vector<memory_site>& sites) {
  std::uint64_t sum = 0;
  for (const memory_site& each : sites) sum += each.bytes;
  return sum;
}

/// A graph holds the results of many operators, and a backward pass frees it.
inline bool holds_graphs(const std::vector<memory_site>& sites) {
  std::size_t recorded = 0;
  std::size_t freed = 0;
  for (const memory_site& each : sites) {
    recorded += each.has_graph ? 1 : 0;
    freed += each.backward_at > each.since ? 1 : 0;
  }
  return recorded >= 3 && 2 * freed < recorded;
}

/// Where the program takes hold of a graph. That is the last single number which it makes outside the model,
/// such as a loss or its running sum, or else the line that calls the model.
inline stack_id end_of_graph(const stack_tree& stacks, const std::vector<memory_site>& sites) {
  constexpr std::uint64_t smallest_block = 512;
  const memory_site* last = nullptr;
  for (const memory_site& each : sites) {
    const bool is_number =
        each.bytes <= smallest_block * each.blocks && stacks[each.stack].module == stack_id::none;
    if (each.has_graph && is_number && (last == nullptr || each.since > last->since)) last = &each;
  }
  if (last != nullptr) return last->stack;
  const stack_id model = stacks[sites.front().stack].outermost_module;
  return model != stack_id::none ? stacks[model].caller : sites.front().stack;
}

/// The graph that autograd has recorded since the last backward pass.
struct open_graph {
  explicit open_graph(const memory_census& census) : sites(census.sites) {
    for (const memory_site& each : census.sites) {
      if (each.has_graph && each.since > census.last_backward &&
          (first == nullptr || each.since < first->since))
        first = &each;
    }
    stdx::erase_if(sites,
                   [this](const memory_site& each) { return first == nullptr || each.since < first->since; });
  }

  /// The first operator of a pass runs once in each, while a loop over layers or time repeats only later
  /// ones.
  [[nodiscard]] std::uint64_t passes() const { return first != nullptr ? first->visits : 0; }

  std::vector<memory_site> sites;
  const memory_site* first = nullptr;
};

/// Whether most memory belongs to one long forward pass, which is no leak.
inline bool is_one_pass(const memory_census& census) {
  const open_graph graph(census);
  return graph.passes() == 1 && holds_graphs(graph.sites) && 2 * bytes_of(graph.sites) > live_in(census);
}

/// Without steps, one is taken to be long.
inline nanoseconds step_or_guess(const memory_facts& facts) {
  return facts.pace.step.count() > 0 ? facts.pace.step : std::chrono::seconds(5);
}

/// A model's layers are loaded one by one, and a cache of keys grows with each token. Both stop by
/// themselves.
inline bool has_an_end(const memory_facts& facts, const memory_site& site) {
  return facts.kind_of(site) == held_as::parameters ||
         (facts.libraries.is_in(site.stack, library_part::key_cache) && site.blocks <= 2);
}

/// Those that have not been empty for several steps, and have grown since `lately`.
inline std::vector<memory_site> piling_sites(const memory_facts& facts, const memory_census& census,
                                             nanoseconds lately) {
  std::vector<memory_site> sites = census.sites;
  stdx::erase_if(sites, [&](const memory_site& each) {
    // Without steps, only their number says that blocks pile up.
    const bool is_many = facts.pace.step.count() == 0 && each.blocks >= 100 && !each.has_graph;
    const nanoseconds least_age = is_many ? std::chrono::seconds(1) : 2 * step_or_guess(facts);
    return each.visits + each.blocks < 5 || each.grew_at < lately ||
           each.grew_at - std::max(each.since, facts.pace.since) < least_age || has_an_end(facts, each);
  });
  return sites;
}

/// Says which lines the `grown` bytes come from, and what is left over.
inline memory_cause blame_for_growth(const memory_facts& facts, const memory_census& census,
                                     const std::vector<memory_site>& sites, std::uint64_t grown) {
  constexpr std::size_t most_named = 3;
  memory_cause cause{{}, stack_id::none, {seen::leaks}};
  const std::vector<memory_holder> lines = facts.lines_of(sites);
  for (std::size_t i = 0; i < std::min(most_named, lines.size()) && 20 * lines[i].bytes >= lines[0].bytes;
       ++i)
    append_item(
        cause.text,
        cat(bytes_text(lines[i].bytes), " in ", counted(lines[i].blocks, "block"), " from ", lines[i].name),
        "; ");
  pool_kind pool = pool_kind::none;
  for (const memory_pool& each : census.pools) {
    if (each.live > pool_in(census, pool).live) pool = each.kind;
  }
  if (const std::uint64_t left = excess(grown, bytes_of(sites)); 10 * left > grown)
    append_item(cause.text,
                cat(bytes_text(left), " is unattributed, as ",
                    pool > pool_kind::pytorch ? cat(owner_of(pool), " pool tells no lines")
                                              : "the lines of small blocks are noted only now and then"),
                "; ");
  if (!sites.empty()) {
    const memory_site& largest = *std::max_element(
        sites.begin(), sites.end(), [](const auto& a, const auto& b) { return a.bytes < b.bytes; });
    pool = largest.pool;
    cause.signs.set(seen::keeps_graphs, holds_graphs(sites));
    cause.signs.set(seen::leaks_handles, largest.library != text_id::none);
    cause.stack = holds_graphs(sites) ? end_of_graph(facts.stacks, sites) : largest.stack;
  }
  cause.signs.set(framework_with(pool));
  return cause;
}

struct found_growth {
  memory_trend trend;
  /// What the program can still take beyond its peaks; empty if that is not known.
  std::optional<std::uint64_t> room;
  memory_cause cause;
};

/// It looks at the samples up to `census`.
inline std::optional<found_growth> growth_until(const memory_facts& facts, const memory_census& census) {
  std::vector<memory_sample> samples = facts.gpu.samples;
  stdx::erase_if(samples, [&census](const memory_sample& each) { return each.end > census.at; });
  // A pool that is full may wait for room before it fails, as JAX's does for ten seconds.
  const auto is_waiting = [&census](const memory_sample& each) {
    return census.at - each.end < std::chrono::seconds(15) &&
           each.least >= live_in(census) - live_in(census) / 20;
  };
  if (fatal_failure(facts.run, facts.gpu) != nullptr && pool_in(census, pool_kind::jax).live)
    stdx::erase_if(samples, is_waiting);
  const auto trend_in = [&facts](const std::vector<memory_sample>& levels) {
    return find_growth(levels, facts.pace.since, 2 * step_or_guess(facts));
  };
  const std::optional<memory_trend> in_blocks = trend_in(samples);
  stdx::erase_if(samples, [](const memory_sample& each) { return each.held == 0; });
  for (memory_sample& each : samples) each.least = each.most = excess(each.held, each.reserved);
  const std::optional<memory_trend> outside = trend_in(samples);
  const std::optional<std::uint64_t> ceiling = facts.ceiling_in(census);

  if (outside && (!in_blocks || outside->grown > in_blocks->grown)) {
    return found_growth{*outside,
                        facts.gpu.capacity > 0 ? std::optional(facts.free_in(census)) : std::nullopt,
                        {"it is unattributed, as it lies outside the allocations that gpuguard can see",
                         stack_id::none,
                         {seen::leaks, seen::leaks_handles}}};
  }
  if (!in_blocks) return std::nullopt;
  std::uint64_t with_an_end = 0;
  for (const memory_site& each : census.sites)
    with_an_end += each.grew_at > in_blocks->since && has_an_end(facts, each) ? each.bytes : 0;
  if (2 * with_an_end > in_blocks->grown || is_one_pass(census)) return std::nullopt;
  return found_growth{
      *in_blocks, ceiling ? std::optional(excess(*ceiling, in_blocks->latest_peak)) : std::nullopt,
      blame_for_growth(facts, census, piling_sites(facts, census, in_blocks->since + in_blocks->length / 2),
                       in_blocks->grown)};
}

/// A program that ends frees its memory first, so it is judged as it was just before.
inline const memory_census& last_working_census(const memory_facts& facts) {
  if (const failed_allocation* failure = fatal_failure(facts.run, facts.gpu)) return failure->census;
  const bool was_growing =
      facts.run.memory.has_ended && facts.gpu.latest.at - facts.gpu.peak.at < std::chrono::milliseconds(1500);
  return was_growing ? facts.gpu.peak : facts.gpu.latest;
}

inline bool is_worth_a_warning(const memory_facts& facts, const found_growth& found) {
  constexpr std::uint64_t least_at_the_end = 512 << 20;
  const memory_trend& trend = found.trend;
  // What has grown for most of a run, and to its very end, was no warming up.
  const bool has_outlasted = facts.run.memory.has_ended && trend.length > trend.since - facts.pace.since &&
                             trend.grown >= std::max(least_at_the_end, found.room.value_or(0) / 50);
  return has_outlasted || (found.room && is_alarming(trend, *found.room));
}

inline step_finding judge_growth(const memory_facts& facts, const found_growth& found) {
  const memory_trend& trend = found.trend;
  std::string summary = growth_by_time_text(trend, found.room);
  if (facts.pace.step.count() > 0) {
    const double each_step = trend.bytes_per_second * seconds_of(facts.pace.step);
    summary = cat("GPU memory grows by ", bytes_text(whole_bytes(each_step)), " a step");
    if (found.room && fatal_failure(facts.run, facts.gpu) == nullptr) {
      const double steps = std::clamp(static_cast<double>(*found.room) / each_step, 1.0, 1e15);
      const double unit = std::pow(10, std::max(std::floor(std::log10(steps)) - 1, 0.0));
      summary += cat(", and would run out in about ",
                     counted(static_cast<std::uint64_t>(std::round(steps / unit) * unit), "step"), " (",
                     rough_time_text(steps * seconds_of(facts.pace.step)), ")");
    }
  }
  return memory_finding(facts, growth_check, is_worth_a_warning(facts, found) ? status::warn : status::pass,
                        summary, cat(grown_text(trend), ": ", found.cause.text), found.cause);
}

GPUGUARD_DETAIL_END_INTERNAL
