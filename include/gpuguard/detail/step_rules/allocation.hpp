#pragma once

#include <optional>

#include <gpuguard/detail/step_rules/wording.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The driver takes long to map or pin memory, and waits for the whole GPU before it frees any.
[[nodiscard]] inline std::optional<loss> judge_allocation(const step_facts& facts) {
  constexpr fixes fix{
      "allocate before the loop and reuse the memory, or take it from a pool: gpuguard::pinned_buffer, or "
      "cudaMallocAsync with a release threshold",
      "remove torch.cuda.empty_cache() from the loop; if memory is short, set "
      "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True or use a smaller batch",
      "keep XLA's own pool: unset XLA_PYTHON_CLIENT_ALLOCATOR=platform",
      "keep CuPy's memory pools on, and remove free_all_blocks() from the loop"};
  return loss{
      facts.idle_saving(idle_cause::allocation),
      "memory is allocated or freed " + how_often(facts.per_step(facts.idle[idle_cause::allocation].events)),
      culprits_text(facts, idle_cause::allocation), fix.in(facts)};
}

GPUGUARD_DETAIL_END_INTERNAL
