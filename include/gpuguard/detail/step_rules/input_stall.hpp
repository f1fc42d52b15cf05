#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include <gpuguard/detail/step_rules/wording.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The innermost range that is open for most of `gap`; empty if there is none.
inline std::string range_round(const recording& run, time_span gap) {
  const host_range* found = nullptr;
  for (const host_range& range : run.ranges) {
    const nanoseconds shared = std::min(range.time.end, gap.end) - std::max(range.time.start, gap.start);
    if (2 * shared > gap.length() && (found == nullptr || range.time.length() < found->time.length()))
      found = &range;
  }
  return found != nullptr ? unnumbered(run.text(found->name)) : "";
}

/// The GPU starves in one long gap, while the host does something that is not CUDA.
[[nodiscard]] inline std::optional<loss> judge_input_stall(const step_facts& facts) {
  const std::vector<idle_gap>& stalls = facts.idle.stalls;
  if (stalls.empty()) return loss{};
  const idle_gap& longest = *std::max_element(
      stalls.begin(), stalls.end(),
      [](const idle_gap& a, const idle_gap& b) { return a.time.length() < b.time.length(); });
  const timed_work& next = facts.line.work[longest.next];
  std::string evidence = cat("a gap of up to ", duration_text(longest.time.length()), ", ",
                             how_often(facts.per_step(stalls.size())));
  if (next.kind == work_kind::upload) evidence += ", before " + copy_text(next);
  if (next.kind == work_kind::kernel)
    evidence += ", before " + short_kernel_name(facts.line.run.text(next.name));
  if (next.launch != nullptr && next.launch->source != text_id::none)
    evidence += " from " + facts.line.run.text(next.launch->source);
  const std::string range = range_round(facts.line.run, longest.time);
  if (!range.empty() && range != "ProfilerStep") evidence += cat("; the host is in '", range, "'");

  constexpr fixes fix{
      "prepare the next batch on another thread while this one is computed, as gpuguard::prefetch_ring does",
      "give the DataLoader more num_workers, with pin_memory=True and persistent_workers=True, and move "
      "other slow Python out of the loop",
      "prepare batches on other threads or processes, and jax.device_put the next one before this step ends",
      "prepare the next batch on another thread or process while this one is computed"};
  return loss{facts.idle_saving(idle_cause::input_stall),
              "the GPU starves while the host does something else, such as loading data", evidence,
              fix.in(facts)};
}

GPUGUARD_DETAIL_END_INTERNAL
