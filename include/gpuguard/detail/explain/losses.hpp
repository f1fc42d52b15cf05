// What the rules share: the time that a cause loses, and the words for it.

#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/terminal_text.hpp>
#include <gpuguard/detail/explain/kinds.hpp>
#include <gpuguard/detail/explain/step_facts.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// What a rule finds. An empty result means that the recording cannot tell.
struct loss {
  nanoseconds saving{0};
  std::string summary = {};
  std::string evidence = {};
  std::string fix = {};
};

struct fixes {
  const char* cuda;
  const char* pytorch;
  const char* jax;
  const char* cupy;

  [[nodiscard]] const char* in(const step_facts& facts) const {
    const framework used = facts.line.run.framework;
    if (used == framework::pytorch) return pytorch;
    if (used == framework::jax) return jax;
    return used == framework::cupy ? cupy : cuda;
  }
};

/// "once a step", "576 times a step", "once in 8 steps".
inline std::string how_often(double per_step) {
  if (per_step >= 1.5) return fixed(per_step, 0) + " times a step";
  return per_step > 0.7 || per_step <= 0 ? "once a step" : cat("once in ", fixed(1 / per_step, 0), " steps");
}

inline std::string percent_text(double share) { return fixed(100 * share, 0) + "%"; }

inline std::string copy_text(const gpu_work& copy) {
  const char* direction = copy.kind == work_kind::upload ? "upload" : "download";
  return cat(copy.kind == work_kind::upload ? "an " : "a ", direction,
             copy.bytes > 0 ? " of " + bytes_text(copy.bytes) : "");
}

/// Where calls are frequent, only a sample has a source. The others are shared out among those.
inline std::vector<culprit> with_sources(const cause_account& account) {
  std::map<text_id, std::uint64_t> sampled;
  for (const auto& [key, place] : account.culprits)
    sampled[key.first] += key.second != text_id::none ? place.calls : 0;
  std::vector<culprit> places;
  for (const auto& [key, place] : account.culprits) {
    if (place.calls == 0 || (key.second == text_id::none && sampled[key.first] > 0)) continue;
    culprit& whole = places.emplace_back(place);
    const auto rest = account.culprits.find({key.first, text_id::none});
    if (key.second == text_id::none || rest == account.culprits.end()) continue;
    const double factor =
        1 + static_cast<double>(rest->second.calls) / static_cast<double>(sampled[key.first]);
    whole.calls = static_cast<std::uint64_t>(static_cast<double>(place.calls) * factor);
    whole.cost = scaled(place.cost, factor);
  }
  return places;
}

/// The places that cost most, each with its call and line.
inline std::string culprits_text(const step_facts& facts, idle_cause cause) {
  std::vector<culprit> places = with_sources(facts.idle[cause]);
  stdx::stable_sort(places, [](const culprit& a, const culprit& b) { return a.cost > b.cost; });
  std::string text;
  for (std::size_t i = 0; i < std::min<std::size_t>(places.size(), 3) && places[i].cost >= places[0].cost / 5;
       ++i) {
    const blocking_call& example = places[i].example;
    std::string one = facts.line.run.text(example.call->name);
    if (example.copy != nullptr)
      one += cat(example.call->kind == call_kind::wait ? " after " : " for ", copy_text(*example.copy));
    one += ", " + how_often(facts.per_step(places[i].calls));
    if (example.call->source != text_id::none) one += ", from " + facts.line.run.text(example.call->source);
    append_item(text, one, "; ");
  }
  return text;
}

/// The kernels of one kind in the judged time.
struct kernel_group {
  nanoseconds time{0};
  /// The part in which the next work was waiting. Shortening the rest would only lengthen a gap.
  nanoseconds holding_up{0};
  std::uint64_t calls = 0;
  std::string largest;
};

inline kernel_group kernels_of_kind(const step_facts& facts, kernel_kind kind) {
  kernel_group group;
  std::map<text_id, nanoseconds> by_name;
  std::vector<time_span> holding_up;
  const std::vector<timed_work>& work = facts.line.work;
  for (std::size_t i = 0; i < work.size(); ++i) {
    const time_span time = work[i].time;
    if (work[i].role != kind || !facts.judged.holds(time.start)) continue;
    ++group.calls;
    group.time += time.length();
    by_name[work[i].name] += time.length();
    // A host that waits for this kernel is held up by it too.
    const timed_call* next = i + 1 < work.size() ? work[i + 1].launch : nullptr;
    const bool is_awaited = next == nullptr || facts.waiting.holds(time.end - nanoseconds(1));
    holding_up.push_back({is_awaited ? time.start : std::max(time.start, next->time.start), time.end});
  }
  group.holding_up = span_set(std::move(holding_up)).total();
  const auto largest = std::max_element(by_name.begin(), by_name.end(),
                                        [](const auto& a, const auto& b) { return a.second < b.second; });
  if (largest != by_name.end()) group.largest = short_kernel_name(facts.line.run.text(largest->first));
  return group;
}

inline std::string group_text(const step_facts& facts, const kernel_group& group) {
  return cat("such kernels run ", how_often(facts.per_step(group.calls)), ", for ",
             duration_text(facts.per_step(group.time)), " in all; the longest is ", group.largest);
}

GPUGUARD_DETAIL_END_INTERNAL
