// Why a job ran out of memory, and an explanation's part on memory.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/explain/leak_rules.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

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
  const open_graph graph(facts.census);
  const std::uint64_t passes = graph.passes();
  const std::uint64_t kept = bytes_of(graph.sites);
  if (!holds_graphs(graph.sites) || 3 * kept < facts.live) return std::nullopt;
  // A step may well run its model on several views before one backward pass, but not on this many.
  constexpr std::uint64_t more_than_views = 12;
  const bool is_beside_training =
      facts.census.last_backward.count() > 0 && graph.first->backward_at.count() == 0;
  if (passes < (is_beside_training ? 3 : more_than_views) &&
      !facts.memory.stacks[graph.first->stack].is_validation)
    return std::nullopt;
  return memory_cause{
      cat(passes > 1 ? cat("the graphs of ", passes, " forward passes are")
                     : "the graph of a validation pass is",
          " kept, with ", bytes_text(kept), ", and no backward pass frees ", passes > 1 ? "them" : "it"),
      end_of_graph(facts.memory.stacks, graph.sites),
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
  if (sites.empty() || 5 * bytes_of(sites) < taken || is_one_pass(facts.census)) return std::nullopt;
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
  const std::uint64_t least_need = facts.live + failure.bytes;
  const std::string lack =
      least_need > room + room / 20
          ? cat("the job needs at least ", bytes_text(least_need), ", and there is room for ",
                bytes_text(room))
          : cat("the job needs more than the ", bytes_text(room), " that there is room for");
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
  const bool has_modules = stdx::any_of(facts.census.sites, [&facts](const memory_site& each) {
    return facts.memory.stacks[each.stack].module != stack_id::none;
  });
  // Only modules tell how far a forward pass has come.
  const bool is_progress_known =
      is_in_model ? failure.share_of_model.has_value() : has_modules || asked_as == held_as::gradients;
  if (of_batch == 0 || !is_progress_known)
    return {lack,
            failure.stack,
            {seen::too_large},
            parts_for(static_cast<double>(least_need), static_cast<double>(room))};

  // A first step has yet to make its gradients, and Adam's two values for each weight.
  const std::uint64_t to_come =
      excess(weights, gradients) + (facts.bytes(held_as::optimizer) == 0 ? 2 * weights : 0);
  const std::uint64_t spare = excess(room, excess(facts.live, of_batch));
  const double done = is_in_model ? std::clamp(*failure.share_of_model, 0.05, 1.0) : 1;
  // The backward pass begins with all activations held, and adds a few blocks of its own.
  const double needed = static_cast<double>(of_batch) / done + 3 * static_cast<double>(failure.bytes);
  const std::uint64_t passes = open_graph(facts.census).passes();
  // The margin is wider within the model, whose last layer often has the largest output.
  const std::uint64_t parts = parts_for(
      needed, (is_in_model ? 0.65 : 0.8) * static_cast<double>(spare - std::min(to_come, spare / 2)));
  return {
      cat("the batch is too large: its activations need about ", bytes_text(whole_bytes(needed)),
          ", and have room for ", bytes_text(spare),
          passes > 1 ? cat("; they are those of ", passes,
                           " forward passes, and any that needs no gradients belongs under torch.no_grad()")
                     : ""),
      failure.stack,
      {seen::too_large, seen::large_batch},
      parts,
      excess(whole_bytes(needed), spare)};
}

inline std::optional<memory_cause> blame_neighbours(const failure_facts& facts) {
  const std::uint64_t taken = facts.bytes(held_as::other_process);
  // The job must fit once they have gone.
  if (taken == 0 || taken < std::max(facts.shortfall, blame_size(facts).lack) ||
      10 * taken < facts.memory.gpu.capacity)
    return std::nullopt;
  std::vector<memory_holder> others = facts.holders;
  stdx::erase_if(others, [](const memory_holder& each) { return each.kind != held_as::other_process; });
  return memory_cause{cat("other processes hold ", bytes_text(taken), " of the card's ",
                          bytes_text(facts.memory.gpu.capacity), others.size() > 1 ? ", most of all " : ": ",
                          others.front().name),
                      facts.failure.stack,
                      {seen::neighbour}};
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
  // Without JAX's own figure, what it has set aside cannot be told from what it uses.
  if (facts.run.framework != framework::jax || pool_in(census, pool_kind::jax).live || census.held == 0)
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
