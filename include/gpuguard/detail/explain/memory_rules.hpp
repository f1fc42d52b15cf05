// Why memory grows, and why it ran out.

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
    freed += each.has_backward ? 1 : 0;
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

/// Without steps, one is taken to be long.
inline nanoseconds step_or_guess(const memory_facts& facts) {
  return facts.pace.step.count() > 0 ? facts.pace.step : std::chrono::seconds(5);
}

/// Those that have not been empty for several steps, and have grown since `lately`.
inline std::vector<memory_site> piling_sites(const memory_facts& facts, const memory_census& census,
                                             nanoseconds lately) {
  std::vector<memory_site> sites = census.sites;
  stdx::erase_if(sites, [&](const memory_site& each) {
    return each.visits + each.blocks < 5 || each.grew_at < lately ||
           each.grew_at - std::max(each.since, facts.pace.since) < 2 * step_or_guess(facts) ||
           facts.kind_of(each) == held_as::parameters;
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
  // Loading a model's layers looks like steps too.
  std::uint64_t new_weights = 0;
  for (const memory_site& each : census.sites)
    new_weights +=
        each.grew_at > in_blocks->since && facts.kind_of(each) == held_as::parameters ? each.bytes : 0;
  if (2 * new_weights > in_blocks->grown) return std::nullopt;
  return found_growth{
      *in_blocks, ceiling ? std::optional(excess(*ceiling, in_blocks->latest_peak)) : std::nullopt,
      blame_for_growth(facts, census, piling_sites(facts, census, in_blocks->since + in_blocks->length / 2),
                       in_blocks->grown)};
}

/// An error is no failure if the process has ended well, or long afterwards. An abort comes at once.
inline const failed_allocation* fatal_failure(const recording& run, const gpu_memory& gpu) {
  if (!gpu.failure || !run.memory.has_ended || run.memory.exit_status == 0) return nullptr;
  const nanoseconds longest_end =
      run.memory.exit_status ? nanoseconds(std::chrono::minutes(10)) : std::chrono::seconds(3);
  return gpu.latest.at - gpu.failure->census.at <= longest_end ? &*gpu.failure : nullptr;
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
    summary = cat("GPU memory grows by ", bytes_text(static_cast<std::uint64_t>(each_step)), " a step");
    if (found.room && fatal_failure(facts.run, facts.gpu) == nullptr) {
      const double steps = std::max(static_cast<double>(*found.room) / each_step, 1.0);
      const double unit = std::pow(10, std::max(std::floor(std::log10(steps)) - 1, 0.0));
      summary += cat(", and would run out in about ", fixed(std::round(steps / unit) * unit, 0), " steps (",
                     rough_time_text(steps * seconds_of(facts.pace.step)), ")");
    }
  }
  return memory_finding(facts, growth_check, is_worth_a_warning(facts, found) ? status::warn : status::pass,
                        summary, cat(grown_text(trend), ": ", found.cause.text), found.cause);
}

/// All that the rules know of a failure.
struct failure_facts {
  const memory_facts& memory;
  const failed_allocation& failure;
  const std::optional<found_growth>& growth;

  const memory_census& census = failure.census;
  const std::vector<memory_holder> holders = memory.holders_in(census);
  const memory_pool pool = pool_in(census, failure.pool);
  const std::uint64_t live = live_in(census);
  const std::uint64_t free = memory.free_in(census);
  /// What the card would have needed more, had the pool been able to use all that it has.
  const std::uint64_t shortfall = excess(failure.bytes, free + idle_in(pool));

  /// Older releases of PyTorch do not tell their cap. A pool that refuses while the card has room has one.
  [[nodiscard]] bool is_capped() const {
    const bool had_room = pool.limit > 0 ? shortfall == 0 : excess(free, failure.bytes) > (256U << 20U);
    return failure.call.empty() && had_room && 20 * free >= memory.gpu.capacity;
  }

  /// The most that the program could have had in use.
  [[nodiscard]] std::uint64_t room() const {
    const std::uint64_t in_other_pools = excess(live, pool.live.value_or(0));
    const std::uint64_t on_card = memory.ceiling_in(census).value_or(live);
    if (pool.limit > 0) return std::min(on_card, pool.limit + in_other_pools);
    return is_capped() ? pool.reserved + in_other_pools : on_card;
  }

  [[nodiscard]] std::uint64_t bytes(std::string_view kind) const { return bytes_held_as(holders, kind); }
};

inline std::optional<memory_cause> blame_kept_graphs(const failure_facts& facts) {
  std::vector<memory_site> sites = facts.census.sites;
  const memory_site* first = nullptr;
  for (const memory_site& each : facts.census.sites) {
    if (each.has_graph && each.since > facts.failure.last_backward &&
        (first == nullptr || each.since < first->since))
      first = &each;
  }
  if (first == nullptr) return std::nullopt;
  // The first operator of a pass runs once in each, while a loop over layers repeats only later ones.
  const std::uint64_t passes = first->visits;
  stdx::erase_if(sites, [&](const memory_site& each) { return each.since < first->since; });
  const std::uint64_t kept = bytes_of(sites);
  const bool is_validation = facts.memory.stacks[first->stack].is_validation;
  if ((passes < 3 && !is_validation) || !holds_graphs(sites) || 3 * kept < facts.live) return std::nullopt;
  return memory_cause{
      cat(passes > 1 ? cat("the graphs of ", passes, " forward passes are")
                     : "the graph of a validation pass is",
          " kept, with ", bytes_text(kept), ", and no backward pass frees ", passes > 1 ? "them" : "it"),
      end_of_graph(facts.memory.stacks, sites),
      {seen::keeps_graphs}};
}

inline std::optional<memory_cause> blame_leak(const failure_facts& facts) {
  const std::uint64_t taken = std::max(facts.census.held, facts.live);
  if (facts.growth && 5 * facts.growth->trend.grown >= taken) {
    memory_cause cause = facts.growth->cause;
    cause.text = "memory has leaked: " + cause.text;
    return cause;
  }
  // A leak may be too quick, or too uneven, for the samples.
  std::vector<memory_site> sites =
      piling_sites(facts.memory, facts.census, (facts.memory.pace.since + facts.census.at) / 2);
  stdx::erase_if(sites, [](const memory_site& each) { return each.blocks < 4; });
  if (sites.empty() || 5 * bytes_of(sites) < taken) return std::nullopt;
  memory_cause cause = blame_for_growth(facts.memory, facts.census, sites, 0);
  cause.text = "memory has leaked: " + cause.text;
  return cause;
}

inline std::optional<memory_cause> blame_idle_pool(const failure_facts& facts) {
  for (const memory_pool& each : facts.census.pools) {
    const std::uint64_t idle = idle_in(each);
    const std::uint64_t room =
        each.limit > 0 ? std::min(facts.free, excess(each.limit, each.reserved)) : facts.free;
    // A pool always has some fragments, and they are enough for any small block.
    if (!each.live || idle + room < facts.failure.bytes || 8 * idle < each.reserved || 8 * idle < facts.live)
      continue;
    if (each.kind == pool_kind::pytorch && facts.failure.pool == each.kind) {
      if (idle < room || signs_of_switches(facts.memory.run.program).has_any({seen::expandable_segments}))
        continue;
      return memory_cause{cat("PyTorch's pool is fragmented: ", bytes_text(idle),
                              " of it is idle, in pieces that are too small"),
                          facts.failure.stack,
                          {seen::fragmented}};
    }
    if (each.kind == facts.failure.pool || 8 * idle < facts.memory.gpu.capacity) continue;
    memory_cause cause{
        cat(owner_of(each.kind), " pool keeps ", bytes_text(idle), " idle, which no other allocator can use"),
        facts.failure.stack};
    cause.signs.set(seen::pytorch_keeps_cache, each.kind == pool_kind::pytorch);
    cause.signs.set(seen::jax_keeps_cache, each.kind == pool_kind::jax);
    return cause;
  }
  return std::nullopt;
}

inline std::optional<memory_cause> blame_cap(const failure_facts& facts) {
  if (!facts.is_capped()) return std::nullopt;
  return memory_cause{
      cat(owner_of(facts.failure.pool), " pool is capped at ",
          facts.pool.limit > 0 ? bytes_text(facts.pool.limit)
                               : "under " + bytes_text(facts.pool.reserved + facts.failure.bytes),
          ", while ", bytes_text(facts.free), " of the card is free"),
      facts.failure.stack,
      {seen::capped}};
}

inline std::optional<memory_cause> blame_neighbours(const failure_facts& facts) {
  const std::uint64_t taken = facts.bytes(held_as::other_process);
  if (taken == 0 || taken < facts.shortfall || 10 * taken < facts.memory.gpu.capacity) return std::nullopt;
  std::vector<memory_holder> others = facts.holders;
  stdx::erase_if(others, [](const memory_holder& each) { return each.kind != held_as::other_process; });
  return memory_cause{cat("other processes hold ", bytes_text(taken), " of the card's ",
                          bytes_text(facts.memory.gpu.capacity), others.size() > 1 ? ", most of all " : ": ",
                          others.front().name),
                      facts.failure.stack,
                      {seen::neighbour}};
}

/// A power of two, as batches mostly are.
inline std::uint64_t parts_for(double needed, double room) {
  constexpr std::uint64_t most_parts = 1 << 20;
  std::uint64_t parts = 2;
  while (parts < most_parts && needed > room * static_cast<double>(parts)) parts *= 2;
  return parts;
}

/// Activations grow with the batch, and the rest does not. The pass had not ended, so its whole need is an
/// estimate.
inline memory_cause blame_size(const failure_facts& facts) {
  const failed_allocation& failure = facts.failure;
  const std::uint64_t room = facts.room();
  const std::string lack = failure.bytes == 0 || facts.live + failure.bytes <= room
                               ? "the job needs more memory than there is"
                               : cat("the job needs more than ", bytes_text(facts.live + failure.bytes),
                                     ", and there is room for ", bytes_text(room));
  const std::string_view asked_as = facts.memory.kind_of(failure.stack, false);
  const std::uint64_t weights = facts.bytes(held_as::parameters);
  const std::uint64_t gradients = facts.bytes(held_as::gradients);
  const std::uint64_t of_batch = facts.bytes(held_as::activations) + excess(gradients, weights);
  if (asked_as == held_as::parameters || asked_as == held_as::optimizer ||
      (10 * (of_batch + failure.bytes) < facts.live &&
       2 * (weights + gradients + facts.bytes(held_as::optimizer)) > facts.live))
    return {"the weights, their gradients and the optimizer's state do not fit: " + lack,
            failure.stack,
            {seen::too_large, seen::large_model}};
  const bool is_in_model =
      facts.memory.stacks[failure.stack].module != stack_id::none && asked_as == held_as::activations;
  if (of_batch == 0 || (is_in_model && !failure.share_of_model))
    return {lack,
            failure.stack,
            {seen::too_large},
            parts_for(static_cast<double>(facts.live + failure.bytes), static_cast<double>(room))};

  // A first step has yet to make its gradients, and Adam's two values for each weight.
  const std::uint64_t to_come =
      excess(weights, gradients) + (facts.bytes(held_as::optimizer) == 0 ? 2 * weights : 0);
  const std::uint64_t spare = excess(room, excess(facts.live, of_batch));
  const double done = is_in_model ? std::clamp(*failure.share_of_model, 0.05, 1.0) : 1;
  // The backward pass begins with all activations held, and adds a few blocks of its own.
  const double needed = static_cast<double>(of_batch) / done + 3 * static_cast<double>(failure.bytes);
  // The margin is wider within the model, whose last layer often has the largest output.
  const std::uint64_t parts = parts_for(
      needed, (is_in_model ? 0.65 : 0.8) * static_cast<double>(spare - std::min(to_come, spare / 2)));
  return {cat("the batch is too large: its activations need about ",
              bytes_text(static_cast<std::uint64_t>(needed)), ", and have room for ", bytes_text(spare)),
          failure.stack,
          {seen::too_large, seen::large_batch},
          parts};
}

/// A batch that is too large after many that were not is unlike them. It is empty in a first step.
inline std::string earlier_steps_text(const failure_facts& facts) {
  const step_pace& pace = facts.memory.pace;
  std::uint64_t most = 0;
  for (const memory_sample& each : facts.memory.gpu.samples) {
    if (each.start >= pace.since &&
        each.end + std::max<nanoseconds>(2 * pace.step, std::chrono::seconds(1)) < facts.census.at)
      most = std::max(most, each.most);
  }
  return pace.step.count() > 0 && most > 0 ? cat("; earlier steps needed at most ", bytes_text(most),
                                                 ", so look for an input that is longer than the rest")
                                           : "";
}

/// The first two would fill any card, so they come before what only brought the end nearer.
inline step_finding judge_failure(const failure_facts& facts) {
  const failed_allocation& failure = facts.failure;
  std::optional<memory_cause> cause;
  for (const auto rule : {blame_kept_graphs, blame_leak, blame_idle_pool, blame_cap, blame_neighbours}) {
    if (!cause) cause = rule(facts);
  }
  if (!cause) cause = blame_size(facts);
  // The cap may be meant, and a smaller batch is then the fix.
  if (const memory_cause size = blame_size(facts);
      cause->signs.has_any({seen::capped}) && size.signs.has_any({seen::large_batch}))
    cause = {cat(cause->text, "; under that cap ", size.text),
             cause->stack,
             {seen::capped, seen::large_batch},
             size.parts};
  if (!cause->signs.has_any({seen::leaks})) cause->signs.set(framework_with(failure.pool));
  const std::string place = facts.memory.stacks.place_text(failure.stack);
  const std::string evidence =
      cat(failure.call.empty() ? cat(owner_of(failure.pool), " pool") : failure.call, " was asked for ",
          failure.bytes > 0 ? bytes_text(failure.bytes) : "more", place.empty() ? "" : " at " + place,
          "; the program had ", bytes_text(facts.live), " in use",
          facts.memory.gpu.capacity > 0 ? cat(", and ", bytes_text(facts.free), " of the card's ",
                                              bytes_text(facts.memory.gpu.capacity), " was free")
                                        : "",
          facts.pool.limit > 0 && !cause->signs.has_any({seen::capped})
              ? "; the pool's limit is " + bytes_text(facts.pool.limit)
              : "");
  return memory_finding(
      facts.memory, failure_check, status::fail, cause->text,
      cause->signs.has_any({seen::large_batch}) ? evidence + earlier_steps_text(facts) : evidence, *cause);
}

/// It fills in `why.memory`, and adds its findings.
inline void explain_memory(const memory_facts& facts, explanation& why) {
  const failed_allocation* const failure = fatal_failure(facts.run, facts.gpu);
  const memory_census& census = failure != nullptr ? failure->census : facts.gpu.peak;
  memory_use& use = why.memory;
  if (facts.gpu.capacity > 0) use.capacity_bytes = facts.gpu.capacity;
  if (census.held > 0) use.held_bytes = census.held;
  use.peak_bytes =
      std::max(live_in(census), live_in(facts.gpu.peak)) + excess(census.held, reserved_in(census));
  for (const memory_pool& each : census.pools) {
    if (each.limit > 0 && each.reserved > 0) use.limit_bytes = each.limit;
  }
  use.holders = facts.holders_in(census);

  const std::optional<found_growth> growth = growth_until(facts, last_working_census(facts));
  const bool can_tell =
      !facts.gpu.samples.empty() && facts.pace.step.count() > 0 &&
      floors_of(facts.gpu.samples, facts.pace.since, 2 * facts.pace.step).size() > least_rises;
  if (can_tell) use.growth_bytes = growth ? growth->trend.bytes_per_second * seconds_of(facts.pace.step) : 0;
  if (!can_tell && !growth) why.not_measured.emplace_back(growth_check);
  // Both come before the other findings of their status.
  if (growth && growth->trend.grown >= least_growth_told)
    why.findings.insert(why.findings.begin(), judge_growth(facts, *growth));
  if (failure != nullptr) why.findings.insert(why.findings.begin(), judge_failure({facts, *failure, growth}));
  stdx::stable_sort(why.findings,
                    [](const step_finding& a, const step_finding& b) { return a.status < b.status; });
}

GPUGUARD_DETAIL_END_INTERNAL
