#pragma once

#include <optional>
#include <string>

#include <gpuguard/detail/step_rules/wording.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A host that waits for the GPU loses its lead, and the GPU then waits for the host.
[[nodiscard]] inline std::optional<loss> judge_host_sync(const step_facts& facts) {
  constexpr fixes fix{
      "keep the value on the GPU, or copy it with cudaMemcpyAsync to pinned memory and read it later; order "
      "streams with cudaStreamWaitEvent",
      "keep the value on the GPU and read it rarely: .item(), .cpu(), print, `if tensor` and boolean masks "
      "all wait, and so does .to(device) without non_blocking=True",
      "keep the value on the GPU and read it rarely: float(), print, np.asarray, `if array` and "
      "block_until_ready all wait",
      "keep the value on the GPU and read it rarely: .get(), .item(), float(), print and `if array` all "
      "wait"};
  const std::string places = culprits_text(facts, idle_cause::host_sync);
  return loss{
      facts.idle_saving(idle_cause::host_sync),
      "the host waits for the GPU " + how_often(facts.per_step(facts.idle[idle_cause::host_sync].events)),
      places.empty() ? "the GPU stands idle after its downloads; the recording has none of the host's calls"
                     : places,
      fix.in(facts)};
}

GPUGUARD_DETAIL_END_INTERNAL
