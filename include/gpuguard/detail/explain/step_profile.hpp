// Sums some steps up, so that they can be held against those of another time.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/explain/kernel_names.hpp>
#include <gpuguard/detail/explain/step_facts.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline constexpr const char* calls_of_hooks = "PyTorch's calls of hooks";

/// A module without hooks never comes to this function.
inline bool calls_hooks(const stack_node& frame) {
  return frame.file == "torch/nn/modules/module.py" && frame.name == "inner";
}

/// A module calls its hooks from the same function as its `forward`.
inline bool is_in_hook(const stack_tree& stacks, const stack_node& own) {
  return calls_hooks(stacks[own.caller]) && !contains(own.name, "forward");
}

inline std::vector<step_part> largest_parts(const std::map<std::string, step_part>& by_name, double steps) {
  constexpr std::size_t most_parts = 100;
  std::vector<step_part> parts;
  parts.reserve(by_name.size());
  for (const auto& [name, sum] : by_name) {
    parts.push_back({name, sum.source, scaled(sum.gpu, 1 / steps), scaled(sum.idle, 1 / steps),
                     sum.calls / steps, sum.threads / steps, sum.is_hook});
  }
  stdx::stable_sort(parts,
                    [](const step_part& a, const step_part& b) { return a.gpu + a.idle > b.gpu + b.idle; });
  parts.resize(std::min(parts.size(), most_parts));
  return parts;
}

/// A line's name follows from its stack alone, so that it is the same in each recording.
inline std::vector<step_part> lines_in(const step_facts& facts, const span_set& judged, double steps) {
  const stack_tree& stacks = facts.line.stacks;
  const std::vector<stack_time> times =
      time_by_stack(facts.line, judged, share_out_idle_time(facts.line, facts.track, judged));
  std::map<std::string, step_part> by_name;
  for (std::size_t i = 1; i < times.size(); ++i) {
    const stack_node& node = stacks[static_cast<stack_id>(i)];
    if (times[i].total().count() == 0 || node.own == stack_id::none) continue;
    const stack_node& own = stacks[node.own];
    const std::string place =
        node.is_through_package ? stacks.place_text(static_cast<stack_id>(i)) : frame_text(own);
    step_part& sum = by_name[calls_hooks(node) ? calls_of_hooks : place];
    sum.source = calls_hooks(node) ? "" : source_text(own);
    sum.gpu += times[i].gpu;
    sum.idle += times[i].idle;
    sum.is_hook = calls_hooks(node) || is_in_hook(stacks, own);
  }
  return largest_parts(by_name, steps);
}

inline void add_work_to(step_profile& profile, const step_facts& facts, const span_set& judged,
                        double steps) {
  const timeline& line = facts.line;
  std::map<text_id, step_part> by_text;
  std::map<text_id, std::map<stack_id, nanoseconds>> places;
  for (const timed_work* each : facts.judged) {
    if (!judged.holds(each->time.start)) continue;
    if (is_batch(*each)) profile.uploaded_bytes += static_cast<double>(each->bytes) / steps;
    if (each->kind != work_kind::kernel || each->is(kernel_kind::collective)) continue;
    step_part& sum = by_text[each->name];
    sum.gpu += each->time.length();
    sum.calls += 1;
    sum.threads += static_cast<double>(each->shape.blocks) * std::max<int>(each->shape.threads, 1);
    places[each->name][line.stacks[each->place].own] += each->time.length();
  }
  std::map<std::string, step_part> by_name;
  for (const auto& [text, sum] : by_text) {
    step_part& named = by_name[short_kernel_name(line.run.text(text))];
    const auto heaviest = std::max_element(places[text].begin(), places[text].end(),
                                           [](const auto& a, const auto& b) { return a.second < b.second; });
    if (sum.gpu > named.gpu) named.source = source_text(line.stacks[heaviest->first]);
    named.gpu += sum.gpu;
    named.calls += sum.calls;
    named.threads += sum.threads;
  }
  profile.kernels = largest_parts(by_name, steps);
}

inline std::optional<int> usual_clock(const device_snapshot* card, time_span judged) {
  std::vector<int> clocks;
  for (std::size_t i = 0; card != nullptr && i < card->samples.size(); ++i) {
    const device_sample& each = card->samples[i];
    if (each.sm_clock_mhz && each.at >= judged.start && each.at <= judged.end)
      clocks.push_back(*each.sm_clock_mhz);
  }
  return clocks.empty() ? std::nullopt : std::optional(quantile(std::move(clocks), 0.5));
}

/// `spans` are some of the steady steps, and not none. They count as `steps` steps.
inline step_profile profile_of(const step_facts& facts, const std::vector<time_span>& spans, double steps) {
  const span_set judged(spans);
  step_profile profile;
  profile.step = scaled(judged.total(), 1 / steps);
  const auto count = static_cast<double>(spans.size());
  double squares = 0;
  for (const time_span& each : spans)
    squares += std::pow(count * share_of(each.length(), judged.total()) - 1, 2);
  profile.error = scaled(profile.step, std::sqrt(squares / std::max(count - 1, 1.0) / count));
  const nanoseconds communication =
      judged.overlap(facts.computing.with(facts.communicating)) - judged.overlap(facts.computing);
  profile.communication = scaled(communication, 1 / steps);
  profile.gpu = scaled(judged.overlap(facts.line.busy) - communication, 1 / steps);
  const host_state host = read_host_state(facts.line, spans);
  profile.sm_clock_mhz = usual_clock(facts.line.card(), {spans.front().start, spans.back().end});
  profile.taken_by_others = host.taken_by_others.value_or(0);
  profile.without_core = std::max(host.waiting_for_core.value_or(0), host.over_quota);
  profile.lines = lines_in(facts, judged, steps);
  add_work_to(profile, facts, judged, steps);
  return profile;
}

/// Where the steps grow within the recording, its first quarter is held against its last.
inline std::optional<recorded_slowdown> slowdown_within(const step_facts& facts) {
  const std::vector<time_span>& steps = facts.steps.steady;
  if (!facts.steps.keeps_growing) return std::nullopt;
  const auto quarter = static_cast<std::ptrdiff_t>(steps.size() / 4);
  recorded_slowdown found;
  found.first = profile_of(facts, {steps.begin(), steps.begin() + quarter}, static_cast<double>(quarter));
  found.later = profile_of(facts, {steps.end() - quarter, steps.end()}, static_cast<double>(quarter));
  found.change = {steps.front().start, found.first.step, found.later.step, true};
  return found;
}

GPUGUARD_DETAIL_END_INTERNAL
