#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include <gpuguard/detail/step_rules/wording.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// What pinned memory reaches on the PCIe link that such a GPU is made for.
inline double pinned_bytes_per_second(const device_snapshot* card) {
  const int generation = card != nullptr && card->capability ? card->capability->major : 8;
  return generation >= 9 ? 50e9 : (generation == 8 ? 24e9 : 12e9);
}

/// The driver passes ordinary memory through a buffer of its own, at the speed of one core, and the host
/// waits.
[[nodiscard]] inline std::optional<loss> judge_pageable_copy(const step_facts& facts) {
  std::uint64_t bytes = 0;
  nanoseconds time{0};
  for (const timed_work& each : facts.line.work) {
    if (!is_large_pageable_copy(each) || !facts.judged.holds(each.time.start)) continue;
    bytes += std::min<std::uint64_t>(each.bytes, ~bytes);
    time += each.time.length();
  }
  if (time.count() == 0) return loss{};
  const span_set exposed =
      facts.line.work_spans(is_large_pageable_copy).without(facts.computing).without(facts.communicating);
  const double rate = static_cast<double>(bytes) / std::chrono::duration<double>(time).count();
  const double avoidable = std::max(0.0, 1 - rate / pinned_bytes_per_second(facts.line.card()));

  constexpr fixes fix{
      "copy from and to pinned memory (gpuguard::pinned_buffer or cudaMallocHost) with cudaMemcpyAsync, on a "
      "stream of its own",
      "use pinned tensors (pin_memory=True in the DataLoader), and copy with non_blocking=True",
      "keep the data on the GPU, or jax.device_put the next batch from another thread before this step ends",
      "allocate the host's arrays with cupyx.empty_pinned, and copy on a stream of its own"};
  std::string evidence = cat(bytes_text(bytes / facts.windows.size()), " a step at ", rate_text(rate));
  const std::string places = culprits_text(facts, idle_cause::pageable_copy);
  if (!places.empty()) evidence += ": " + places;
  return loss{facts.idle_saving(idle_cause::pageable_copy) +
                  scaled(facts.per_step(facts.judged.overlap(exposed)), avoidable),
              "copies go through ordinary memory", evidence, fix.in(facts)};
}

GPUGUARD_DETAIL_END_INTERNAL
