#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include <gpuguard/detail/step_rules/wording.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Without cuDNN, a framework unfolds each sample into a matrix and multiplies that.
[[nodiscard]] inline std::optional<loss> judge_cudnn_fallback(const step_facts& facts) {
  std::uint64_t calls = 0;
  const timed_work* example = nullptr;
  for (const timed_work& each : facts.line.work) {
    if (each.role != kernel_kind::unfold || !facts.on_unfolding.holds(each.time.start)) continue;
    ++calls;
    example = &each;
  }
  if (example == nullptr) return loss{};
  // cuDNN needs a few launches for the whole batch, and does not write the unfolded copy.
  constexpr double left_with_cudnn = 0.25;
  const nanoseconds busy = facts.on_unfolding.overlap(facts.line.busy);
  const nanoseconds idle = facts.on_unfolding.total() - busy;
  const nanoseconds of_recording =
      std::min(idle, 2 * static_cast<nanoseconds::rep>(calls) * facts.line.run.cost_per_launch);
  const std::string kernel = short_kernel_name(facts.line.run.text(example->name));
  constexpr const char* use_cudnn =
      "call cuDNN for convolutions; gpuguard::convolution picks its fastest algorithm";
  constexpr fixes fix{use_cudnn,
                      "set torch.backends.cudnn.enabled = True; if torch.backends.cudnn.is_available() is "
                      "False, install a build with cuDNN",
                      "use jax.lax.conv_general_dilated, which calls cuDNN", use_cudnn};
  return loss{facts.per_step(idle - of_recording) + facts.kernel_saving(scaled(busy, 1 - left_with_cudnn)),
              "convolutions run without cuDNN",
              cat("a kernel such as ", kernel.substr(0, kernel.find_first_of("<(")),
                  " runs beside a matrix product ", how_often(facts.per_step(calls))),
              fix.in(facts)};
}

GPUGUARD_DETAIL_END_INTERNAL
