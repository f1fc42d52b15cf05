#pragma once

#include <optional>
#include <vector>

#include <gpuguard/detail/step_rules/wording.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The host is never idle, and still cannot keep the queue filled.
[[nodiscard]] inline std::optional<loss> judge_launch_bound(const step_facts& facts) {
  std::vector<nanoseconds> lengths;
  for (const timed_work& each : facts.line.work) {
    if (facts.judged.holds(each.time.start)) lengths.push_back(each.time.length());
  }
  if (lengths.empty()) return loss{};
  constexpr fixes fix{"capture the step in a CUDA graph, fuse small kernels, or give each more work",
                      "use torch.compile(mode=\"reduce-overhead\") or torch.cuda.graph, a larger batch, and "
                      "an optimizer with fused=True",
                      "put the whole step under one jax.jit, and loops inside it under jax.lax.scan",
                      "fuse the operations with cupy.fuse or an ElementwiseKernel, or capture them with "
                      "Stream.begin_capture"};
  return loss{facts.idle_saving(idle_cause::launch_bound),
              "the kernels are shorter than the host takes to launch them",
              cat(fixed(facts.per_step(lengths.size()), 0), " kernels and copies a step, half of them under ",
                  duration_text(quantile(lengths, 0.5)), "; the GPU waits for a launch ",
                  how_often(facts.per_step(facts.idle[idle_cause::launch_bound].events))),
              fix.in(facts)};
}

GPUGUARD_DETAIL_END_INTERNAL
