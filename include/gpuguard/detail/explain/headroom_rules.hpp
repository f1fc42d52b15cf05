// Where spare memory would buy speed with the same mathematics: fewer and larger micro-batches, and no
// recomputation.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <gpuguard/detail/explain/kernel_rules.hpp>
#include <gpuguard/detail/explain/memory_facts.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// What a step does to save memory.
struct memory_thrift {
  /// It is 1 unless they could be joined.
  std::uint64_t micro_batches = 1;
  /// In each backward pass.
  std::uint64_t checkpoints = 0;
  /// These are shares of the step's launches.
  double in_model = 0;
  double recomputed = 0;
};

inline memory_thrift thrift_of(const step_facts& facts) {
  text_memo<bool> is_batch_norm(facts.line.run.texts, [](std::string_view name) {
    return contains_any(name, {"batch_norm_backward", "batchnorm_bw", "bn_bw"});
  });
  std::map<stack_id, std::uint64_t> passes_by_start;
  std::uint64_t checkpoints = 0;
  bool is_in_pass = false;
  bool is_in_checkpoint = false;
  bool may_join = facts.steps.kind != step_kind::uncertain && !facts.steps.has_rounds &&
                  2 * passes_of(facts, phase::optimizer) <= 3 * facts.windows.size();
  memory_thrift thrift;
  for (const timed_work* each : facts.judged) {
    if (!is_of_model(*each)) continue;
    const bool is_recomputed = facts.line.stacks[each->stack].is_recomputed;
    thrift.in_model += 1 / static_cast<double>(facts.judged.size());
    thrift.recomputed += is_recomputed ? 1 / static_cast<double>(facts.judged.size()) : 0;
    checkpoints += !std::exchange(is_in_checkpoint, is_recomputed) && is_recomputed ? 1 : 0;
    if (!std::exchange(is_in_pass, each->phase == phase::backward) && is_in_pass)
      ++passes_by_start[each->stack];
    // Batch normalisation would get other statistics.
    may_join =
        may_join && !is_batch_norm(each->name) && !facts.libraries.is_in(each->place, library_part::pipeline);
  }
  std::uint64_t passes = 0;
  std::uint64_t alike = 0;
  for (const auto& entry : passes_by_start) {
    passes += entry.second;
    alike = std::max(alike, entry.second);
  }
  const std::uint64_t steps = facts.windows.size();
  // Passes for different losses, as in a GAN, are no micro-batches.
  if (may_join && alike >= 2 * steps && 3 * alike >= 2 * passes)
    thrift.micro_batches = (passes + steps / 2) / steps;
  thrift.checkpoints = passes > 0 ? (checkpoints + passes - 1) / passes : 0;
  return thrift;
}

/// What no step gives back. All above it is taken to grow with the micro-batch, which errs on the safe side.
inline std::uint64_t floor_of_steps(const memory_facts& memory, time_span steps) {
  std::optional<std::uint64_t> floor;
  for (const memory_sample& each : memory.gpu.samples) {
    if (each.end > steps.start && each.start < steps.end)
      floor = std::min(floor.value_or(each.least), each.least);
  }
  return std::max(floor.value_or(0),
                  bytes_held_as(memory.lines_of(memory.gpu.peak.sites), held_as::parameters));
}

/// A kernel that left the GPU partly empty takes more work in the same time, and each kernel's start is paid
/// once.
inline std::function<void(what_if&)> with_larger_batches(const step_facts& facts, const memory_thrift& thrift,
                                                         std::uint64_t factor, bool drops_checkpoints) {
  const double share = 1 / static_cast<double>(factor);
  const auto new_length = [&facts, fill = std::make_shared<const gpu_fill>(facts), share, drops_checkpoints](
                              const timed_work& each, nanoseconds length) {
    if (!is_of_model(each) || each.is(kernel_kind::collective)) return length;
    if (drops_checkpoints && facts.line.stacks[each.stack].is_recomputed) return nanoseconds(0);
    const nanoseconds start = std::min<nanoseconds>(length, std::chrono::microseconds(2));
    return scaled(start, share) + scaled(length - start, std::max((*fill)(each), share));
  };
  const double launches =
      1 - thrift.in_model + share * (thrift.in_model - (drops_checkpoints ? thrift.recomputed : 0));
  return both(with_lengths(facts, new_length), [launches](what_if& change) {
    for (const host_use use : {host_use::launching, host_use::not_compiled, host_use::unfolding})
      change[use] *= launches;
  });
}

[[nodiscard]] inline std::optional<loss> judge_headroom(const step_facts& facts) {
  const std::optional<memory_facts> memory = facts.memory();
  const std::optional<std::uint64_t> ceiling = memory ? memory->ceiling_in(memory->gpu.peak) : std::nullopt;
  if (!ceiling) return std::nullopt;
  const memory_thrift thrift = thrift_of(facts);
  const bool can_drop = thrift.checkpoints > 0 && memory->gpu.most_recomputed > 0;
  if ((thrift.micro_batches == 1 && !can_drop) || memory->gpu.failure) return loss{};

  const std::uint64_t peak = live_in(memory->gpu.peak);
  const nanoseconds origin = facts.line.run.memory.origin;
  const std::uint64_t floor = std::min(peak, floor_of_steps(*memory, {origin + facts.windows.front().start,
                                                                      origin + facts.windows.back().end}));
  // The rest is for the pool's fragments, and for batches that are longer than those seen.
  const double room =
      (signs_of_program(facts).has_any({seen::shapes_vary}) ? 0.5 : 0.8) * static_cast<double>(*ceiling);
  loss best;
  nanoseconds shortest = nanoseconds::max();
  for (const bool drops : {false, true}) {
    const double each =
        static_cast<double>(peak - floor) +
        (drops ? static_cast<double>(thrift.checkpoints) * static_cast<double>(memory->gpu.most_recomputed)
               : 0);
    const auto need = [&](std::uint64_t factor) {
      return static_cast<double>(floor) + static_cast<double>(factor) * each;
    };
    std::uint64_t factor = thrift.micro_batches;
    while (factor > 0 && (thrift.micro_batches % factor != 0 || need(factor) > room)) --factor;
    if (factor == 0 || (drops ? !can_drop : factor == 1)) continue;

    std::string habit = factor > 1 ? cat("accumulates ", thrift.micro_batches, " micro-batches") : "";
    if (drops) append_item(habit, "recomputes its activations", " and ");
    loss found{with_larger_batches(facts, thrift, factor, drops),
               cat("the step ", habit, " although the GPU has memory to spare"),
               cat("its blocks peak at ", bytes_text(peak), ", with room for ", bytes_text(*ceiling), "; ",
                   factor > 1 ? cat("a micro-batch ", factor, " times as large") : "the same batch",
                   drops ? ", without recomputation," : "", " should fit in ",
                   bytes_text(whole_bytes(need(factor)))),
               kernels_where(facts, is_of_model).places};
    found.signs.set(seen::accumulates, factor > 1);
    found.signs.set(seen::recomputes, drops);
    found.figures = {cat(factor), cat(thrift.micro_batches / factor)};
    what_if change = facts.unrecorded();
    found.mend(change);
    if (const nanoseconds step = facts.step_if(change); step < shortest) {
      shortest = step;
      best = std::move(found);
    }
  }
  return best;
}

GPUGUARD_DETAIL_END_INTERNAL
