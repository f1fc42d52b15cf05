// The causes of slow steps, and the table of them.

#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/explain/losses.hpp>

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

/// Compiling, loading and tuning pay only if their result is used again.
[[nodiscard]] inline std::optional<loss> judge_jit(const step_facts& facts) {
  std::uint64_t steps_affected = 0;
  for (const time_span& step : facts.windows) steps_affected += facts.jit.shows_in(step) ? 1 : 0;
  const bool tunes = 2 * facts.on_jit.overlap(facts.jit.tuning) > facts.on_jit.total();
  constexpr fixes for_compiling{
      "load or compile each kernel once, before the loop, and keep it",
      "pad or bucket the inputs to a few shapes, or use torch.compile(dynamic=True); TORCH_LOGS=recompiles "
      "says what changed",
      "pad or bucket the inputs to a few shapes, and call jax.jit once, outside the loop; jax_log_compiles "
      "says what changed",
      "make each kernel once, outside the loop, and pass what changes as an argument, not in its source"};
  constexpr fixes for_tuning{
      "pad or bucket the inputs to a few shapes, or pick algorithms by heuristic",
      "pad or bucket the inputs to a few shapes, or set torch.backends.cudnn.benchmark = False",
      for_compiling.jax, "pad or bucket the inputs to a few shapes"};
  const char* what = tunes ? "tuning" : "compiling or loading kernels";
  return loss{facts.per_step(facts.on_jit.total()), cat(what, " goes on after the first steps"),
              cat(tunes ? "kernels are timed against each other" : "new code is loaded", " in ",
                  steps_affected, " of ", counted(facts.windows.size(), "step")),
              (tunes ? for_tuning : for_compiling).in(facts)};
}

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

// The host's state during the recording.

/// Kernels take longer in proportion as the clock is held down.
[[nodiscard]] inline std::optional<loss> judge_throttled(const step_facts& facts) {
  if (!facts.host.slowed) return std::nullopt;
  if (facts.host.slowest == nullptr) return loss{};
  const device_snapshot& gpu = *facts.line.card();
  const device_sample& sample = *facts.host.slowest;
  const auto found = [&](const char* cause, const char* fix) {
    const double share = *facts.host.slowed * (1 - facts.host.taken_by_others.value_or(0));
    return loss{scaled(facts.per_step(facts.judged.overlap(facts.computing)), share),
                cat(cause, " holds the GPU's clock down"),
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
  nanoseconds with_work = facts.judged.overlap(facts.computing);
  for (const idle_gap& gap : facts.gaps) with_work += facts.judged.overlap({gap.host_late.end, gap.time.end});
  return loss{scaled(facts.per_step(with_work), *facts.host.taken_by_others),
              "another process uses the same GPU",
              cat("short kernels are interrupted for a millisecond or more, which takes ",
                  percent_text(*facts.host.taken_by_others), " of the GPU's time"),
              "find it with nvidia-smi, and give each job a GPU of its own with CUDA_VISIBLE_DEVICES"};
}

/// A host that is ready to launch but has no core to run on is late through no fault of the program.
[[nodiscard]] inline std::optional<loss> judge_cpu_starved(const step_facts& facts) {
  if (!facts.host.waiting_for_core) return std::nullopt;
  if (10 * facts.host.over_quota > *facts.host.waiting_for_core) {
    return loss{
        facts.starved(), "the job runs into its CPU quota",
        cat("the control group held its threads back for about ",
            percent_text(std::max(facts.host.over_quota, *facts.host.waiting_for_core)), " of the time"),
        "raise the container's or the job's CPU limit, or run fewer workers and set OMP_NUM_THREADS "
        "to fit it"};
  }
  return loss{
      facts.starved(), "the threads that launch work have to wait for a core",
      cat("they were ready but not running for ", percent_text(*facts.host.waiting_for_core), " of the time"),
      "give the job more cores (taskset, --cpus-per-task, mpirun --bind-to none), or run fewer workers and "
      "other jobs beside it"};
}

/// Some losses are start-up unless they come again.
enum class judges { any_span, steps_only };

struct step_check {
  const char* id;
  std::optional<loss> (*rule)(const step_facts&);
  judges subject = judges::any_span;
};

inline constexpr std::array step_checks{
    step_check{"input_stall", judge_input_stall, judges::steps_only},
    step_check{"launch_bound", judge_launch_bound},
    step_check{"host_sync", judge_host_sync},
    step_check{"pageable_copy", judge_pageable_copy},
    step_check{"allocation", judge_allocation, judges::steps_only},
    step_check{"jit", judge_jit, judges::steps_only},
    step_check{"cudnn_fallback", judge_cudnn_fallback},
    step_check{"precision", judge_precision},
    step_check{"layout", judge_layout},
    step_check{"communication", judge_communication},
    step_check{"throttled", judge_throttled},
    step_check{"shared_gpu", judge_shared_gpu},
    step_check{"cpu_starved", judge_cpu_starved},
};

/// Shares of a mean step as it is without the recorder. Under the first, a loss is within the error of its
/// estimate.
inline constexpr double least_worth_telling = 0.03;
inline constexpr double least_worth_a_warning = 0.1;

/// Stalls, allocations and compiling show only by coming back, so the absence of a warning proves nothing
/// without a second step.
inline std::optional<finding> too_few_steps(const explanation& why) {
  if (!why.gpu || why.steps > 1) return std::nullopt;
  return finding{"steps",
                 status::unknown,
                 {},
                 why.steps == 0 ? "no steps were found, so the program cannot be judged"
                                : "only one step was found, so the program cannot be judged",
                 {},
                 "record several steps, and put a range named `step` around each"};
}

GPUGUARD_DETAIL_END_INTERNAL
