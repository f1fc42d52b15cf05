#pragma once

#include <optional>

#include <gpuguard/detail/step_rules/wording.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Tensor cores want the channels innermost, so cuDNN transposes other tensors on the way in and out.
[[nodiscard]] inline std::optional<loss> judge_layout(const step_facts& facts) {
  const kernel_group transposes = kernels_of_kind(facts, kernel_kind::layout_change);
  constexpr const char* use_nhwc = "keep activations and filters as NHWC (CUDNN_TENSOR_NHWC)";
  constexpr fixes fix{use_nhwc,
                      "convert the model and its inputs with .to(memory_format=torch.channels_last)",
                      "keep images as NHWC", use_nhwc};
  return loss{facts.kernel_saving(transposes.holding_up), "tensors are transposed around convolutions",
              group_text(facts, transposes), fix.in(facts)};
}

GPUGUARD_DETAIL_END_INTERNAL
