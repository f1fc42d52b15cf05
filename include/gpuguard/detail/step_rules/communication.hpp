#pragma once

#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/step_rules/wording.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A collective costs time only while nothing is computed beside it.
[[nodiscard]] inline std::optional<loss> judge_communication(const step_facts& facts) {
  const kernel_group collectives = kernels_of_kind(facts, kernel_kind::collective);
  const nanoseconds exposed = facts.judged.overlap(facts.communicating.without(facts.computing));
  constexpr const char* overlap =
      "start each collective on a stream of its own as soon as its data is ready, and send fewer bytes";
  constexpr fixes fix{
      overlap,
      "let DistributedDataParallel or FSDP overlap them, accumulate gradients under no_sync(), or send "
      "bfloat16 through a communication hook",
      "set XLA_FLAGS=--xla_gpu_enable_latency_hiding_scheduler=true, or shard so that less is sent", overlap};
  return loss{facts.per_step(exposed), "collectives are not hidden behind compute",
              cat(group_text(facts, collectives), "; that includes waiting for the other ranks"),
              fix.in(facts)};
}

/// A collective ends on all ranks together, so the rank that spends least time in them is the last to arrive.
/// `in_collectives` is each rank's time in a step.
inline void name_the_late_rank(std::vector<explanation>& ranks,
                               const std::vector<nanoseconds>& in_collectives) {
  std::size_t late = ranks.size();
  for (std::size_t i = 1; i < ranks.size(); ++i) {
    // Two recordings of one rank are of different times.
    if (ranks[i].rank == ranks[i - 1].rank && ranks[i].gpu == ranks[i - 1].gpu) return;
  }
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    if (in_collectives[i].count() > 0 && (late == ranks.size() || in_collectives[i] < in_collectives[late]))
      late = i;
  }
  if (late == ranks.size()) return;
  const explanation& culprit = ranks[late];
  const std::string name = culprit.rank ? cat("rank ", *culprit.rank) : cat("GPU ", culprit.gpu.value_or(0));
  std::string its_fault;
  for (const step_finding& each : culprit.findings) {
    if (its_fault.empty() && each.status == status::warn && each.check != "communication")
      its_fault = each.check;
  }
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    const nanoseconds waiting = in_collectives[i] - in_collectives[late];
    for (step_finding& each : ranks[i].findings) {
      if (each.check != "communication" || 20 * waiting < ranks[i].budget.total() ||
          4 * waiting < each.saving)
        continue;
      each.subject = name;
      each.evidence += cat("; ", name, culprit.host.empty() ? "" : " on " + culprit.host,
                           " arrives last, and is waited for about ", duration_text(waiting), " a step");
      each.fix = cat(its_fault.empty()
                         ? cat("give ", name, " no more work than the others, and check its card and host")
                         : cat("mend ", its_fault, " on ", name),
                     "; then ", each.fix);
    }
  }
}

GPUGUARD_DETAIL_END_INTERNAL
