// The causes of slow steps that lie in the GPU's work.

#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/explain/losses.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A collective costs time only while nothing is computed beside it.
[[nodiscard]] inline std::optional<loss> judge_communication(const step_facts& facts) {
  const kernel_group collectives = kernels_of_kind(facts, kernel_kind::collective);
  if (collectives.calls == 0) return loss{};
  constexpr const char* overlap =
      "start each collective on a stream of its own as soon as its data is ready, and send fewer bytes";
  constexpr fixes fix{
      overlap,
      "let DistributedDataParallel or FSDP overlap them, accumulate gradients under no_sync(), or send "
      "bfloat16 through a communication hook",
      "set XLA_FLAGS=--xla_gpu_enable_latency_hiding_scheduler=true, or shard so that less is sent", overlap};
  const auto hidden = [](const timed_work& each, nanoseconds length) {
    return each.role == kernel_kind::collective ? nanoseconds(0) : length;
  };
  return loss{with_lengths(facts, hidden), "collectives are not hidden behind compute",
              cat(group_text(facts, collectives), "; that includes waiting for the other ranks"),
              fix.in(facts), collectives.places};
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

  const auto with_tensor_cores = [](const timed_work& each, nanoseconds length) {
    constexpr double left = 0.25;
    // No kernel gets much shorter than this, so small products gain little.
    const nanoseconds least = std::min<nanoseconds>(length, std::chrono::microseconds(8));
    return each.role == kernel_kind::matrix_without_tensor_cores ? least + scaled(length - least, left)
                                                                 : length;
  };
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
  return loss{with_lengths(facts, with_tensor_cores), "matrix work runs without the GPU's tensor cores",
              group_text(facts, slow),
              cat((generation >= 8 ? with_tf32 : without_tf32).in(facts),
                  "; this changes the numerics, so check that the model still converges"),
              slow.places};
}

/// Tensor cores want the channels innermost, so cuDNN transposes other tensors on the way in and out.
[[nodiscard]] inline std::optional<loss> judge_layout(const step_facts& facts) {
  const kernel_group transposes = kernels_of_kind(facts, kernel_kind::layout_change);
  if (transposes.calls == 0) return loss{};
  constexpr const char* use_nhwc = "keep activations and filters as NHWC (CUDNN_TENSOR_NHWC)";
  constexpr fixes fix{use_nhwc,
                      "convert the model and its inputs with .to(memory_format=torch.channels_last)",
                      "keep images as NHWC", use_nhwc};
  const auto gone = [](const timed_work& each, nanoseconds length) {
    return each.role == kernel_kind::layout_change ? nanoseconds(0) : length;
  };
  return loss{with_lengths(facts, gone), "tensors are transposed around convolutions",
              group_text(facts, transposes), fix.in(facts), transposes.places};
}

/// Without cuDNN, a framework unfolds each sample into a matrix and multiplies that.
[[nodiscard]] inline std::optional<loss> judge_cudnn_fallback(const step_facts& facts) {
  const kernel_group unfolds = kernels_where(facts, [&facts](const timed_work& each) {
    return each.role == kernel_kind::unfold && facts.unfolding.holds(each.time.start);
  });
  if (unfolds.calls == 0) return loss{};
  // cuDNN needs a few launches for the whole batch, and does not write the unfolded copy.
  const auto with_cudnn = [&facts](const timed_work& each, nanoseconds length) {
    constexpr double left = 0.25;
    return facts.unfolding.holds(each.time.start) ? scaled(length, left) : length;
  };
  const std::string& kernel = unfolds.largest;
  constexpr const char* use_cudnn =
      "call cuDNN for convolutions; gpuguard::convolution picks its fastest algorithm";
  constexpr fixes fix{use_cudnn,
                      "set torch.backends.cudnn.enabled = True; if torch.backends.cudnn.is_available() is "
                      "False, install a build with cuDNN",
                      "use jax.lax.conv_general_dilated, which calls cuDNN", use_cudnn};
  return loss{both(without({host_use::unfolding}), with_lengths(facts, with_cudnn)),
              "convolutions run without cuDNN",
              cat("a kernel such as ", kernel.substr(0, kernel.find_first_of("<(")),
                  " runs beside a matrix product ", how_often(facts.per_step(unfolds.calls))),
              fix.in(facts), unfolds.places};
}

inline std::function<void(what_if&)> with_faster_kernels(const step_facts& facts, double share_lost) {
  return with_lengths(facts, [share_lost](const timed_work& each, nanoseconds length) {
    return each.kind == work_kind::kernel && each.role != kernel_kind::collective
               ? scaled(length, 1 - share_lost)
               : length;
  });
}

/// Kernels take longer in proportion as the clock is held down.
[[nodiscard]] inline std::optional<loss> judge_throttled(const step_facts& facts) {
  if (!facts.host.slowed) return std::nullopt;
  if (facts.host.slowest == nullptr) return loss{};
  const device_snapshot& gpu = *facts.line.card();
  const device_sample& sample = *facts.host.slowest;
  const auto found = [&](const char* cause, const char* fix) {
    return loss{with_faster_kernels(facts, *facts.host.slowed), cat(cause, " holds the GPU's clock down"),
                cat("the SM clock fell to ", *sample.sm_clock_mhz, " of ",
                    gpu.default_sm_clock_mhz.value_or(gpu.max_sm_clock_mhz.value_or(0)), " MHz",
                    sample.temperature_c ? cat(", at ", *sample.temperature_c, " C") : ""),
                fix};
  };
  if (is_slowed_by_heat(sample, gpu))
    return found("heat", "check the fans and the airflow, or move the job to another card");
  if (shows(sample, nvml::any_slowdown))
    return found("a power brake", "check the power cables and supplies, or move the job to another host");
  if (shows(sample, nvml::power_cap))
    return found("a lowered power limit", "unless that is meant, raise it with `sudo nvidia-smi -pl`");
  return found("a clock setting",
               "unless that is meant, run `sudo nvidia-smi -rgc` and `sudo nvidia-smi -rac`");
}

/// Processes take turns on a GPU, so ours waits for the others' share whenever it has work.
[[nodiscard]] inline std::optional<loss> judge_shared_gpu(const step_facts& facts) {
  if (!facts.host.taken_by_others) return std::nullopt;
  if (*facts.host.taken_by_others <= 0) return loss{};
  return loss{both(with_faster_kernels(facts, *facts.host.taken_by_others),
                   [](what_if& change) { change.unexplained = 0; }),
              "another process uses the same GPU",
              cat("short kernels are interrupted for a millisecond or more, which takes ",
                  percent_text(*facts.host.taken_by_others), " of the GPU's time"),
              "find it with nvidia-smi, and give each job a GPU of its own with CUDA_VISIBLE_DEVICES"};
}

GPUGUARD_DETAIL_END_INTERNAL
