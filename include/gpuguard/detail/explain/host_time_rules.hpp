// The causes of slow steps that keep the host from launching.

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
  const host_time waits(facts, {host_use::waiting});
  if (waits.calls == 0) return loss{};
  // A value that stays on the GPU is not downloaded either.
  const auto without_downloads = [&facts](what_if& change) {
    for (const host_step& step : facts.track.steps) {
      if (step.use == host_use::waiting && step.copy != nullptr && step.copy->kind == work_kind::download &&
          step.copy->bytes <= largest_small_copy)
        change.lengths[static_cast<std::size_t>(step.copy - facts.line.work.data())] = {};
    }
  };
  return loss{both(without({host_use::waiting}), without_downloads),
              "the host waits for the GPU " + how_often(facts.per_step(waits.calls)),
              facts.line.calls.empty()
                  ? "the GPU stands idle after its downloads; the recording has none of the host's calls"
                  : waits.calls_text(),
              fix.in(facts), waits.places};
}

/// The innermost range that is open for most of `gap`; empty if there is none.
inline std::string range_around(const recording& run, time_span gap) {
  const host_range* found = nullptr;
  for (const host_range& range : run.ranges) {
    const nanoseconds shared = overlap_of(range.time, gap);
    if (2 * shared > gap.length() && (found == nullptr || range.time.length() < found->time.length()))
      found = &range;
  }
  return found != nullptr ? unnumbered(run.text(found->name)) : "";
}

/// Where no stack was sampled, what comes after the longest pause is all that tells.
inline std::string pauses_text(const step_facts& facts, const host_time& time) {
  std::string text = cat("a pause of up to ", duration_text(time.longest_pause.length()), ", ",
                         how_often(facts.per_step(time.pauses)));
  const std::string lines = time.lines_text();
  if (2 * time.sampled > time.total && !lines.empty()) {
    text = cat(lines, "; ", text);
  } else if (const timed_work* next = facts.track.steps[time.after_longest].work) {
    if (next->kind == work_kind::upload) text += ", before " + copy_text(*next);
    if (next->kind == work_kind::kernel)
      text += ", before " + short_kernel_name(facts.line.run.text(next->name));
    if (const std::string place = facts.line.stacks.place_text(next->place); !place.empty())
      text += " from " + place;
  }
  const std::string range = range_around(facts.line.run, time.longest_pause);
  return range.empty() || range == "ProfilerStep" ? text : cat(text, "; the host is in '", range, "'");
}

/// Where the loader's workers spend most of the time in which they are waited for; empty if none were
/// sampled.
inline std::string workers_text(const step_facts& facts) {
  std::map<stack_id, nanoseconds> counts;
  std::size_t all = 0;
  for (const stack_sample& each : facts.line.run.samples) {
    if (!facts.line.stacks[each.stack].is_in_worker || !facts.steady.holds(each.time.start)) continue;
    ++counts[each.stack];
    ++all;
  }
  if (all == 0) return {};
  const line_group most = group_by_line(facts.line.stacks, facts.grouping, counts).front();
  return cat("; its workers spend ",
             percent_text(static_cast<double>(most.weight.count()) / static_cast<double>(all)),
             " of that time at ", most.text(facts.line.stacks));
}

/// The GPU starves while the host loads a batch, or waits for those who do.
[[nodiscard]] inline std::optional<loss> judge_input_stall(const step_facts& facts) {
  const host_time loading(facts, {host_use::loading});
  if (loading.pauses == 0) return loss{};
  constexpr fixes fix{
      "prepare the next batch on another thread while this one is computed, as gpuguard::prefetch_ring does",
      "load batches through a DataLoader with more num_workers, pin_memory=True and persistent_workers=True, "
      "or make that code faster",
      "prepare batches on other threads or processes, and jax.device_put the next one before this step ends",
      "prepare the next batch on another thread or process while this one is computed"};
  // However many workers a DataLoader has, taking a batch over from them costs the main process about this
  // long.
  constexpr std::chrono::microseconds hand_over{1500};
  const bool is_data_loader = facts.line.run.framework == framework::pytorch && !loading.places.empty() &&
                              facts.line.stacks[loading.places.front().stacks.front()].is_in_loader;
  const double left = is_data_loader ? std::min(share_of(hand_over * facts.count(), loading.total), 1.0) : 0;
  // A rollout's next input depends on the last action, so nothing can load it ahead.
  constexpr const char* for_rollouts =
      "make that code faster, as by handing over one array and not a list; if it steps environments, step "
      "them in "
      "parallel or on the GPU";
  return loss{[left](what_if& change) { change[host_use::loading] *= left; },
              "the GPU starves while the host loads data", pauses_text(facts, loading) + workers_text(facts),
              facts.steps.has_rounds && !is_data_loader ? for_rollouts : fix.in(facts), loading.places};
}

/// The GPU starves while the host runs code that neither launches nor loads anything.
[[nodiscard]] inline std::optional<loss> judge_host_work(const step_facts& facts) {
  const host_time code(facts, {host_use::other_code});
  if (code.pauses == 0) return loss{};
  const bool collects = facts.line.stacks[code.places.front().through].kind == frame_kind::garbage_collection;
  return loss{without({host_use::other_code}),
              collects ? "the GPU starves while Python collects garbage"
                       : "the GPU starves while the host runs other code",
              pauses_text(facts, code),
              collects ? "remove gc.collect() from the loop; if Python collects by itself, call gc.freeze() "
                         "once the model has been made"
                       : "run that code less often, on another thread, or on the GPU",
              code.places};
}

/// These switches trade speed for a better error message.
[[nodiscard]] inline std::optional<loss> judge_debug_mode(const step_facts& facts) {
  const std::vector<std::string>& modes = facts.line.run.program.debug_modes;
  if (modes.empty()) return loss{};
  const host_time debugging(facts, {host_use::debugging});
  std::string fix;
  for (const std::string& mode : modes) {
    append_item(fix,
                mode == anomaly_detection ? "remove torch.autograd.set_detect_anomaly(True) or "
                                            "detect_anomaly(), or Lightning's detect_anomaly=True"
                                          : "unset " + mode,
                "; ");
  }
  // Such launches are checks, unless every launch is slowed.
  const auto without_checks = [&facts, has_checks = holds(modes, anomaly_detection)](what_if& change) {
    for (const host_step& step : facts.track.steps) {
      if (has_checks && step.work != nullptr && step.pace == host_use::debugging)
        change.lengths[static_cast<std::size_t>(step.work - facts.line.work.data())] = {};
    }
  };
  return loss{both(without({host_use::debugging}), without_checks),
              cat(join(modes, " and "), modes.size() > 1 ? " are on" : " is on"),
              cat("it holds the host up for ", duration_text(facts.per_step(debugging.total)), " a step"),
              fix, debugging.places};
}

/// What pinned memory reaches on the PCIe link that such a GPU is made for.
inline double pinned_bytes_per_second(const device_snapshot* card) {
  const int generation = card != nullptr && card->capability ? card->capability->major : 8;
  return generation >= 9 ? 50e9 : (generation == 8 ? 24e9 : 12e9);
}

/// The driver passes pageable memory through a buffer of its own, at the speed of one core, and the host
/// waits.
[[nodiscard]] inline std::optional<loss> judge_pageable_copy(const step_facts& facts) {
  std::uint64_t bytes = 0;
  for (const timed_work& each : facts.line.work) {
    if (is_large_pageable_copy(each) && facts.steady.holds(each.time.start))
      bytes += std::min<std::uint64_t>(each.bytes, ~bytes);
  }
  const kernel_group copies = kernels_where(facts, is_large_pageable_copy);
  if (copies.time.count() == 0) return loss{};
  const double rate = static_cast<double>(bytes) / std::chrono::duration<double>(copies.time).count();
  const double left = std::min(1.0, rate / pinned_bytes_per_second(facts.line.card()));

  constexpr fixes fix{
      "copy from and to pinned memory (gpuguard::pinned_buffer or cudaMallocHost) with cudaMemcpyAsync, on a "
      "stream of its own",
      "use pinned tensors (pin_memory=True in the DataLoader), and copy with non_blocking=True",
      "keep the data on the GPU, or jax.device_put the next batch from another thread before this step ends",
      "allocate the host's arrays with cupyx.empty_pinned, and copy on a stream of its own"};
  std::string evidence = cat(bytes_text(bytes / facts.windows.size()), " a step at ", rate_text(rate));
  const host_time calls(facts, {host_use::pageable_copy});
  if (calls.calls > 0) evidence += ": " + calls.calls_text();
  const auto pinned = [left](const timed_work& each, nanoseconds length) {
    return is_large_pageable_copy(each) ? scaled(length, left) : length;
  };
  return loss{both(without({host_use::pageable_copy}), with_lengths(facts, pinned)),
              "copies go through ordinary memory", evidence, fix.in(facts), copies.places};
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
  const host_time calls(facts, {host_use::allocating});
  if (calls.calls == 0) return loss{};
  return loss{without({host_use::allocating}),
              "memory is allocated or freed " + how_often(facts.per_step(calls.calls)), calls.calls_text(),
              fix.in(facts), calls.places};
}

/// Once `torch.compile` has made too many versions of a function, it runs that function as it is.
[[nodiscard]] inline loss judge_return_to_eager(const step_facts& facts, const host_time& eager) {
  const recompiled_function* function = nullptr;
  for (const host_step& step : facts.track.steps) {
    if (step.pace == host_use::not_compiled) function = facts.line.stacks[step.call->stack].recompiled;
  }
  if (function == nullptr) return {};
  // Compiled code still launches the matrix products, and a fused kernel between them.
  constexpr double left_when_compiled = 0.5;
  return {[](what_if& change) { change[host_use::not_compiled] *= left_when_compiled; },
          "torch.compile has given up recompiling, and has fallen back to eager",
          cat(function->name, " was recompiled ", function->times, " times, last because ", function->reason,
              " had changed; its operators are now launched one by one, ",
              how_often(facts.per_step(eager.calls))),
          "keep what changes in a tensor, or pad the inputs to a few shapes; TORCH_LOGS=recompiles says what "
          "changed",
          eager.places};
}

/// Compiling, loading and tuning pay only if their result is used again.
[[nodiscard]] inline std::optional<loss> judge_jit(const step_facts& facts) {
  std::uint64_t steps_affected = 0;
  for (const time_span& step : facts.windows) steps_affected += facts.jit.shows_in(step) ? 1 : 0;
  const host_time compiling(facts, {host_use::jit});
  const host_time eager(facts, {host_use::not_compiled});
  if (eager.calls > 0 && eager.total > compiling.total) return judge_return_to_eager(facts, eager);
  if (steps_affected == 0 && compiling.total.count() == 0) return loss{};
  const bool tunes = 2 * facts.steady.overlap(facts.jit.tuning) > compiling.total;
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
  std::string evidence = steps_affected == 0
                             ? ""
                             : cat(tunes ? "kernels are timed against each other" : "new code is loaded",
                                   " in ", steps_affected, " of ", counted(facts.windows.size(), "step"));
  for (const recompiled_function& each : facts.line.run.program.recompiled) {
    if (each.times > 1)
      append_item(evidence,
                  cat(each.name, " was recompiled ", each.times, " times, last because ", each.reason,
                      " had changed"),
                  "; ");
  }
  const auto without_trials = [&facts](const timed_work& each, nanoseconds length) {
    return facts.jit.tuning.holds(each.launched_at()) ? nanoseconds(0) : length;
  };
  return loss{both(without({host_use::jit}), with_lengths(facts, without_trials)),
              cat(what, " goes on after the first steps"), evidence,
              (tunes ? for_tuning : for_compiling).in(facts), compiling.places};
}

/// The host takes longer to make its launches than the GPU takes to run them.
[[nodiscard]] inline std::optional<loss> judge_launch_bound(const step_facts& facts) {
  std::vector<nanoseconds> lengths;
  for (const timed_work& each : facts.line.work) {
    if (facts.steady.holds(each.time.start)) lengths.push_back(each.time.length());
  }
  if (lengths.empty()) return loss{};
  constexpr fixes fix{"capture the step in a CUDA graph, fuse small kernels, or give each more work",
                      "use torch.compile(mode=\"reduce-overhead\") or torch.cuda.graph, a larger batch, and "
                      "an optimizer with fused=True",
                      "put the whole step under one jax.jit, and loops inside it under jax.lax.scan",
                      "fuse the operations with cupy.fuse or an ElementwiseKernel, or capture them with "
                      "Stream.begin_capture"};
  const auto uses = {host_use::launching, host_use::not_compiled, host_use::unfolding};
  const host_time launching(facts, uses);
  std::string evidence =
      cat(fixed(facts.per_step(lengths.size()), 0), " kernels and copies a step, half of them under ",
          duration_text(quantile(lengths, 0.5)), "; launching them takes ",
          duration_text(facts.per_step(launching.total)));
  if (const std::string lines = launching.lines_text(); !lines.empty()) evidence += ": " + lines;
  return loss{without(uses), "the kernels are shorter than the host takes to launch them", evidence,
              fix.in(facts), launching.places};
}

/// A host that is ready to launch but has no core to run on is late through no fault of the program.
[[nodiscard]] inline std::optional<loss> judge_cpu_starved(const step_facts& facts) {
  if (!facts.host.waiting_for_core) return std::nullopt;
  const double share = std::max(facts.host.over_quota, *facts.host.waiting_for_core);
  if (share <= 0) return loss{};
  const host_time running(facts, {host_use::launching, host_use::loading, host_use::other_code});
  // A thread that waits for the GPU may wait for a core too, which then holds nothing up.
  const double left = std::max(1 - share_of(scaled(facts.steady.total(), share), running.total), 0.0);
  const auto with_cores = [left](what_if& change) {
    for (const host_use use : {host_use::launching, host_use::loading, host_use::other_code})
      change[use] *= left;
  };
  if (10 * facts.host.over_quota > *facts.host.waiting_for_core) {
    return loss{
        with_cores, "the job runs into its CPU quota",
        cat("the control group held its threads back for about ", percent_text(share), " of the time"),
        "raise the container's or the job's CPU limit, or run fewer workers and set OMP_NUM_THREADS to fit "
        "it",
        running.places};
  }
  return loss{with_cores, "the threads that launch work have to wait for a core",
              cat("they were ready but not running for ", percent_text(share), " of the time"),
              "give the job more cores (taskset, --cpus-per-task, mpirun --bind-to none), or run fewer "
              "workers and other jobs beside it",
              running.places};
}

GPUGUARD_DETAIL_END_INTERNAL
