// Why later steps are slower than the first were.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/base/peaks.hpp>
#include <gpuguard/detail/checks/findings.hpp>
#include <gpuguard/detail/checks/pace_rules.hpp>
#include <gpuguard/detail/explain/advice.hpp>
#include <gpuguard/detail/explain/spans.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline nanoseconds idle_of(const step_profile& profile) {
  return profile.step - profile.gpu - profile.communication;
}

inline std::string from_to(nanoseconds first, nanoseconds later) {
  return cat("from ", duration_text(std::max(first, {})), " to ", duration_text(std::max(later, {})));
}

/// Batches vary, so the means must lie well apart.
inline bool is_clearly_slower(const step_profile& first, const step_profile& later) {
  return share_of(later.step, first.step) >= 1.15 &&
         later.step - first.step > 2 * (first.error + later.error);
}

/// An empty one if there is none.
inline step_part part_named(const std::vector<step_part>& parts, const std::string& name) {
  const auto found =
      std::find_if(parts.begin(), parts.end(), [&](const step_part& each) { return each.name == name; });
  return found != parts.end() ? *found : step_part();
}

struct grown_part {
  step_part later;
  nanoseconds before{0};
  nanoseconds after{0};

  [[nodiscard]] nanoseconds growth() const { return after - before; }
  [[nodiscard]] std::string text() const { return cat(later.name, ", ", from_to(before, after)); }
};

/// The one that has grown most comes first.
inline std::vector<grown_part> grown_parts(const std::vector<step_part>& first,
                                           const std::vector<step_part>& later,
                                           nanoseconds step_part::*time) {
  std::vector<grown_part> parts;
  parts.reserve(later.size());
  for (const step_part& each : later) parts.push_back({each, part_named(first, each.name).*time, each.*time});
  stdx::stable_sort(parts, [](const grown_part& a, const grown_part& b) { return a.growth() > b.growth(); });
  return parts;
}

/// A part stands out if it has much of the growth, and has grown faster than the rest of `whole`.
inline bool stands_out(const grown_part& part, nanoseconds whole_before, nanoseconds whole_after) {
  const nanoseconds growth = whole_after - whole_before;
  const double rest = share_of(growth - part.growth(), std::max(whole_before - part.before, nanoseconds(1)));
  const bool is_nearly_all = share_of(part.before, whole_before) > 0.9;
  return share_of(part.growth(), growth) >= 0.4 &&
         (is_nearly_all || share_of(part.growth(), std::max(part.before, nanoseconds(1))) > 2 * rest);
}

/// How many times as much work a step has. A larger input changes many launches, while a fault adds to a few.
inline double work_ratio(const step_profile& first, const step_profile& later) {
  const auto ratio = [](double after, double before) { return before > 0 ? after / before : 1; };
  const auto sum = [](const step_profile& profile, double step_part::*amount) {
    double all = 0;
    for (const step_part& each : profile.kernels) all += each.*amount;
    return all;
  };
  double changed = 0;
  for (const step_part& each : first.kernels) {
    const step_part now = part_named(later.kernels, each.name);
    // A library picks other kernels for other sizes.
    if (now.calls == 0 || now.threads > 1.1 * each.threads || now.calls > 1.1 * each.calls)
      changed += each.calls;
  }
  const double inputs = ratio(later.uploaded_bytes, first.uploaded_bytes);
  if (3 * changed < sum(first, &step_part::calls)) return inputs;
  const double launched = std::max(ratio(sum(later, &step_part::threads), sum(first, &step_part::threads)),
                                   ratio(sum(later, &step_part::calls), sum(first, &step_part::calls)));
  // An optimizer's kernels do not grow with the input, and so hide how far the rest have.
  return std::max({inputs, launched, launched >= 1.1 ? share_of(later.gpu, first.gpu) : 1});
}

inline step_finding slowdown_finding(const std::string& cause, const std::string& fix,
                                     const step_part& at = {}, const std::string& place = {}) {
  step_finding result{{slowdown_check, status::warn, {}, cause, {}, fix}};
  result.source = at.source;
  result.place = place;
  return result;
}

inline constexpr const char* waits_for_another_rank = "it waits longer in collectives";

/// Nothing if the GPU's own speed and its neighbours are as they were.
inline std::optional<step_finding> blame_card(const step_profile& first, const step_profile& later) {
  std::string newcomers;
  for (const std::string& each : later.neighbours) {
    if (!holds(first.neighbours, each)) append_item(newcomers, each);
  }
  const std::vector<grown_part> kernels = grown_parts(first.kernels, later.kernels, &step_part::gpu);
  nanoseconds grown{0};
  for (const grown_part& each : kernels) grown += std::max(each.growth(), {});
  // A process that has only made a context takes no turns. One that does cuts into the longest kernels most,
  // but into more than one.
  const double taken = later.taken_by_others - first.taken_by_others;
  const bool are_cut_into = 2 * (later.gpu - first.gpu) >= later.step - first.step && !kernels.empty() &&
                            (taken >= 0.02 || share_of(kernels.front().growth(), grown) < 0.85);
  if (taken >= 0.1 || (!newcomers.empty() && are_cut_into)) {
    return slowdown_finding(
        cat("another process now shares the GPU", newcomers.empty() ? "" : "; new on it: ", newcomers),
        fix_text(choose_edits("shared_gpu", {}, {}, {}), false));
  }
  // The clock of a GPU that has less to do falls by itself, and then its kernels do not account for the step.
  if (later.sm_clock_mhz && first.sm_clock_mhz && *later.sm_clock_mhz < 0.9 * *first.sm_clock_mhz &&
      2 * (later.gpu - first.gpu) >= later.step - first.step) {
    return slowdown_finding(
        cat("the GPU's clock has fallen from ", *first.sm_clock_mhz, " to ", *later.sm_clock_mhz, " MHz"),
        "`gpuguard doctor` on this host says whether it is heat or power; or move the job to another card");
  }
  return std::nullopt;
}

inline step_finding blame_kernels(const step_profile& first, const step_profile& later) {
  const std::vector<grown_part> kernels = grown_parts(first.kernels, later.kernels, &step_part::gpu);
  const std::vector<grown_part> lines = grown_parts(first.lines, later.lines, &step_part::gpu);
  if (!kernels.empty() && stands_out(kernels.front(), first.gpu, later.gpu)) {
    const step_part& now = kernels.front().later;
    const step_part then = part_named(first.kernels, now.name);
    const bool has_more = now.calls > 1.1 * then.calls || now.threads > 1.1 * then.threads;
    return slowdown_finding(
        cat("one kernel has grown: ", kernels.front().text()),
        has_more
            ? "it is given ever more work: look there for a tensor or a list that grows from step to step"
            : "its launches are as they were, so look at its data, such as indices that collide or a loop "
              "that takes more rounds",
        now, now.source);
  }
  if (!lines.empty() && stands_out(lines.front(), first.gpu, later.gpu)) {
    return slowdown_finding(
        cat("the GPU's work for one line has grown: ", lines.front().text()),
        "look there for a tensor, a list or an autograd graph that grows from step to step",
        lines.front().later, lines.front().later.name);
  }
  return slowdown_finding(
      "the GPU's work takes longer throughout, and no one kernel stands out",
      "look for another process on the GPU with nvidia-smi, and run `gpuguard doctor` on this host");
}

/// Most of a short hook's cost lies in the module that calls it, so the two are judged together.
inline std::optional<step_finding> blame_hooks(const std::vector<grown_part>& lines,
                                               const step_profile& first, const step_profile& later) {
  grown_part all;
  const grown_part* hook = nullptr;
  for (const grown_part& each : lines) {
    if (!each.later.is_hook) continue;
    all.before += each.before;
    all.after += each.after;
    if (hook == nullptr && !each.later.source.empty()) hook = &each;
  }
  // On a host that is slower throughout, their share of the step stays as it was.
  const double before = share_of(all.before, first.step);
  if (hook == nullptr || share_of(all.after, later.step) < std::max(1.5 * before, before + 0.08))
    return std::nullopt;
  const std::vector<step_edit> edits = choose_edits(slowdown_check, {}, {hook->later.source}, {});
  step_finding result = slowdown_finding(
      cat("hooks pile up: ", hook->later.name, ", with its calls ", from_to(all.before, all.after)),
      fix_text(edits, false), hook->later, hook->later.name);
  result.edits = edits;
  return result;
}

/// It is a note if nothing stands out.
inline step_finding blame_host(const step_profile& first, const step_profile& later) {
  const std::vector<grown_part> lines = grown_parts(first.lines, later.lines, &step_part::idle);
  if (std::optional<step_finding> found = blame_hooks(lines, first, later)) return *found;
  if (later.without_core - first.without_core >= 0.1) {
    return slowdown_finding(
        cat("the host now waits for a CPU core for ", percent_text(later.without_core), " of the time"),
        "look for what else has started on this host, or " +
            fix_text(choose_edits("cpu_starved", {}, {}, {}), false));
  }
  if (!lines.empty() && stands_out(lines.front(), idle_of(first), idle_of(later))) {
    return slowdown_finding(
        cat("the GPU waits longer for one line: ", lines.front().text()),
        "look there for a list, a cache or a file that grows from step to step, or for data "
        "that has become slower to read",
        lines.front().later, lines.front().later.name);
  }
  step_finding result = slowdown_finding("the host takes longer throughout, and no one line stands out",
                                         "look for what else runs on this host, and for swapping");
  result.status = status::pass;
  return result;
}

inline std::string changes_text(const step_profile& first, const step_profile& later) {
  std::string text =
      cat("as recorded, a step went ", from_to(first.step, later.step), ": the GPU's work ",
          from_to(first.gpu, later.gpu), ", idle time ", from_to(idle_of(first), idle_of(later)));
  if (later.communication.count() > 0)
    text += ", collectives " + from_to(first.communication, later.communication);
  std::vector<grown_part> lines = grown_parts(first.lines, later.lines, &step_part::gpu);
  for (grown_part& each : lines) {
    each.before += part_named(first.lines, each.later.name).idle;
    each.after += each.later.idle;
  }
  stdx::stable_sort(lines, [](const grown_part& a, const grown_part& b) { return a.growth() > b.growth(); });
  constexpr std::size_t most_lines = 3;
  for (std::size_t i = 0; i < std::min(most_lines, lines.size()); ++i) {
    if (10 * lines[i].growth() >= later.step - first.step) text += "; " + lines[i].text();
  }
  return text;
}

/// Nothing if it is within what batches and shared hosts vary by. `lasted` is how long it has gone on.
inline std::optional<step_finding> judge_slowdown(const recorded_slowdown& found, nanoseconds lasted) {
  const step_profile& first = found.first;
  const step_profile& later = found.later;
  const nanoseconds growth = later.step - first.step;
  std::optional<step_finding> result;
  if (later.step.count() == 0) {
    result = slowdown_finding("the job ended before the cause could be recorded", "let it run for longer");
  } else if (!is_clearly_slower(first, later)) {
    return std::nullopt;
  } else if (const double work = work_ratio(first, later);
             does_work_explain(work, share_of(later.step, first.step))) {
    result = slowdown_finding("the work itself has grown, as with longer sequences or larger batches", "");
    result->status = status::pass;
  } else if (2 * (later.communication - first.communication) >= growth) {
    result = slowdown_finding(
        cat(waits_for_another_rank, ", for another rank or for the network"),
        "with the same --state DIR on every host, `gpuguard status DIR` names a rank that is "
        "slow; if there is none, suspect the network");
  } else if (result = blame_card(first, later); !result) {
    result = 2 * (later.gpu - first.gpu) >= growth ? blame_kernels(first, later) : blame_host(first, later);
    // A shared host's speed comes and goes by a third.
    if (result->status == status::pass && share_of(later.step, first.step) >= 1.6)
      result->status = status::warn;
    if (result->status == status::pass && lasted < std::chrono::minutes(2)) return std::nullopt;
  }
  result->summary = cat(pace_change_text(found.change), ": ", result->summary);
  if (later.step.count() > 0) result->evidence = changes_text(first, later);
  result->saving = std::max(found.change.after - found.change.before, {});
  if (found.until.count() > 0) {
    result->status = status::pass;
    result->summary +=
        cat("; that ended after ", rough_time_text(seconds_of(found.until - found.change.since)));
  }
  return result;
}

GPUGUARD_DETAIL_END_INTERNAL
