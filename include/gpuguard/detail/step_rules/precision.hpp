#pragma once

#include <optional>
#include <string>

#include <gpuguard/detail/step_rules/wording.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Tensor cores multiply matrices several times as fast, in fewer bits.
[[nodiscard]] inline std::optional<loss> judge_precision(const step_facts& facts) {
  const kernel_group slow = kernels_of_kind(facts, kernel_kind::matrix_without_tensor_cores);
  if (slow.calls == 0) return loss{};
  const device_snapshot* card = facts.line.card();
  if (card == nullptr || !card->capability) return std::nullopt;
  const int generation = card->capability->major;
  if (generation < 7 ||
      contains_any(card->name, {"GTX 16", "MX", "T400", "T500", "T550", "T600", "T1000", "T1200", "T2000"}))
    return loss{};

  constexpr double left_with_tensor_cores = 0.25;
  // No kernel gets much shorter than this, so small products gain little.
  constexpr nanoseconds least_for_a_product = std::chrono::microseconds(8);
  const nanoseconds reducible =
      std::max(slow.holding_up - static_cast<nanoseconds::rep>(slow.calls) * least_for_a_product, {});
  constexpr fixes with_tf32{
      "allow TF32 (cublasSetMathMode with CUBLAS_TF32_TENSOR_OP_MATH, CUDNN_TENSOR_OP_MATH), or compute in "
      "bfloat16",
      "call torch.set_float32_matmul_precision(\"high\") and leave torch.backends.cudnn.allow_tf32 on, or "
      "use torch.autocast with bfloat16",
      "set jax_default_matmul_precision to \"tensorfloat32\", or compute in bfloat16",
      "set CUPY_TF32=1, or compute in float16"};
  constexpr const char* in_half = "compute in float16, with loss scaling";
  constexpr fixes without_tf32{in_half, "use torch.autocast with float16, and a GradScaler", in_half,
                               in_half};
  return loss{facts.kernel_saving(scaled(reducible, 1 - left_with_tensor_cores)),
              "matrix work runs without the GPU's tensor cores", group_text(facts, slow),
              cat((generation >= 8 ? with_tf32 : without_tf32).in(facts),
                  "; this changes the numerics, so check that the model still converges")};
}

GPUGUARD_DETAIL_END_INTERNAL
