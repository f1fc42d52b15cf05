// What the rules share: the time that a cause loses, and the words for it.

#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/terminal_text.hpp>
#include <gpuguard/detail/explain/kernel_names.hpp>
#include <gpuguard/detail/explain/program_signs.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The share of a loss that lies where a sign says. An edit that needs that sign mends no more.
struct loss_part {
  seen::sign sign;
  double share;
};

/// What a rule finds. An empty result means that the recording cannot tell.
struct loss {
  loss() = default;
  loss(std::function<void(what_if&)> how, std::string what, std::string shown,
       std::vector<line_group> where = {}, seen::signs own = {})
      : mend(std::move(how)),
        summary(std::move(what)),
        evidence(std::move(shown)),
        places(std::move(where)),
        signs(own) {}

  /// It takes the cause out of a replay. It is empty if the cause is not there.
  std::function<void(what_if&)> mend;
  std::string summary;
  std::string evidence;
  /// The lines that cost most come first.
  std::vector<line_group> places;
  /// These three are for the advice.
  seen::signs signs;
  std::vector<loss_part> parts;
  std::array<std::string, 2> figures;
  /// As in `step_finding`.
  bool is_trade_off = false;
};

/// No kernel gets much shorter than this, so short ones gain little from any fix.
inline nanoseconds shortened_to(nanoseconds length, double left) {
  const nanoseconds least = std::min<nanoseconds>(length, std::chrono::microseconds(8));
  return least + scaled(length - least, std::min(left, 1.0));
}

inline std::function<void(what_if&)> without(std::initializer_list<host_use> uses) {
  return [gone = std::vector(uses)](what_if& change) {
    for (const host_use use : gone) change[use] = 0;
  };
}

/// `new_length` is given each piece of work, and the length that it has so far.
template <class NewLength>
std::function<void(what_if&)> with_lengths(const step_facts& facts, const NewLength& new_length) {
  return [&facts, new_length](what_if& change) {
    for (std::size_t i = 0; i < change.lengths.size(); ++i)
      change.lengths[i] = new_length(facts.line.work[i], change.lengths[i]);
  };
}

inline std::function<void(what_if&)> both(std::function<void(what_if&)> one,
                                          std::function<void(what_if&)> other) {
  return [one = std::move(one), other = std::move(other)](what_if& change) {
    one(change);
    other(change);
  };
}

/// "once a step", "576 times a step", "once in 8 steps".
inline std::string how_often(double per_step) {
  if (per_step >= 1.5) return fixed(per_step, 0) + " times a step";
  return per_step > 0.7 || per_step <= 0 ? "once a step" : cat("once in ", fixed(1 / per_step, 0), " steps");
}

inline std::string copy_text(const gpu_work& copy) {
  const char* direction = copy.kind == work_kind::upload ? "upload" : "download";
  return cat(copy.kind == work_kind::upload ? "an " : "a ", direction,
             copy.bytes > 0 ? " of " + bytes_text(copy.bytes) : "");
}

/// The host's time of one use in the steps, by line.
class host_time {
 public:
  host_time(const step_facts& facts, std::initializer_list<host_use> uses) : facts_(facts) {
    const host_track& track = facts.track;
    for (std::size_t i = 0; i < track.steps.size(); ++i) {
      const host_step& step = track.steps[i];
      const stack_id place = step.call->place;
      if (step.is_aside ||
          facts.steady.overlap({step.silence.start, step.call->time.end + nanoseconds(1)}).count() == 0)
        continue;
      if (holds(uses, step.pace) && step.first_pause == step.last_pause)
        weights_[place] += facts.steady.overlap(step.silence);
      time_span own_pause{};
      for (std::uint32_t each = step.first_pause; each < step.last_pause; ++each) {
        const pause_part& pause = track.pauses[each];
        if (!holds(uses, pause.use)) continue;
        const bool has_line = facts.line.stacks[pause.stack].own != stack_id::none;
        // The launch's own stack shows the forward line of a backward pass.
        const bool is_launchs =
            pause.use == step.pace && facts.line.stacks.phase_of(pause.stack) == phase::backward;
        const nanoseconds length = facts.steady.overlap(pause.time);
        weights_[has_line && !is_launchs ? pause.stack : place] += length;
        sampled += has_line ? length : nanoseconds(0);
        own_pause = {step.silence.start,
                     (own_pause.end.count() == 0 ? step.silence.start : own_pause.end) + pause.time.length()};
      }
      if (own_pause.length().count() > 0) ++pauses;
      if (own_pause.length() > longest_pause.length()) {
        longest_pause = own_pause;
        after_longest = i;
      }
      if (!holds(uses, step.use) || !facts.steady.holds(step.call->time.start)) continue;
      weights_[place] += facts.replayer.cost_of(i);
      if (step.use == host_use::waiting && !step.blocks) continue;
      // A copy and the wait after it count once.
      const host_step* next = i + 1 < track.steps.size() ? &track.steps[i + 1] : nullptr;
      const bool is_continued = step.copy != nullptr && step.call->kind == call_kind::copy &&
                                next != nullptr && next->copy == step.copy;
      if (is_continued && step.use != host_use::pageable_copy) continue;
      if (step.use == host_use::pageable_copy && step.call->kind == call_kind::wait) continue;
      ++calls;
      site& own = sites_[place];
      own = {own.calls + 1,
             own.example != nullptr && own.longest > step.call->time.length() ? own.example : &step,
             std::max(own.longest, step.call->time.length())};
    }
    for (const auto& entry : weights_) total += entry.second;
    places = group_by_line(facts.line.stacks, facts.grouping, weights_);
  }

  nanoseconds total{0};
  /// The part of its pauses for which a stack says where the host was.
  nanoseconds sampled{0};
  std::uint64_t calls = 0;
  std::uint64_t pauses = 0;
  time_span longest_pause;
  /// The place in the host's track of the call that ended it.
  std::size_t after_longest = 0;
  std::vector<line_group> places;

  /// The share of the time whose stacks `is_wanted` picks.
  template <class Wanted>
  [[nodiscard]] double share_where(Wanted is_wanted) const {
    nanoseconds sum{0};
    for (const auto& [stack, weight] : weights_) sum += is_wanted(stack) ? weight : nanoseconds(0);
    return share_of(sum, total);
  }

  [[nodiscard]] double share_in(library_part part) const {
    return share_where([this, part](stack_id stack) { return facts_.libraries.is_in(stack, part); });
  }

  /// The lines that cost most, each with its call.
  [[nodiscard]] std::string calls_text() const {
    std::string text;
    for (std::size_t i = 0; i < std::min(places.size(), most_named); ++i) {
      site all;
      for (const stack_id stack : places[i].stacks) {
        const auto own = sites_.find(stack);
        if (own == sites_.end()) continue;
        all.calls += own->second.calls;
        if (all.example == nullptr || own->second.longest > all.longest)
          all = {all.calls, own->second.example, own->second.longest};
      }
      if (all.example == nullptr) continue;
      const std::string place = places[i].text(facts_.line.stacks);
      append_item(text,
                  cat(call_text(*all.example), ", ", how_often(facts_.per_step(all.calls)),
                      place.empty() ? "" : ", from ", place),
                  "; ");
    }
    return text;
  }

  /// The lines that take most time; empty if none is known.
  [[nodiscard]] std::string lines_text() const {
    std::string text;
    for (std::size_t i = 0; i < std::min(places.size(), most_named) && 20 * places[i].weight >= total; ++i) {
      const std::string place = places[i].text(facts_.line.stacks);
      if (!place.empty())
        append_item(text, cat(duration_text(facts_.per_step(places[i].weight)), " at ", place), "; ");
    }
    return text;
  }

 private:
  static constexpr std::size_t most_named = 3;

  struct site {
    std::uint64_t calls = 0;
    const host_step* example = nullptr;
    nanoseconds longest{0};
  };

  [[nodiscard]] std::string call_text(const host_step& step) const {
    const stack_node& node = facts_.line.stacks[step.call->stack];
    const bool is_operator = node.kind == frame_kind::operation && step.use != host_use::allocating;
    std::string text(is_operator ? node.name : std::string_view(facts_.line.run.text(step.call->name)));
    if (text.empty()) text = "a wait";
    if (step.copy == nullptr) return text;
    return cat(text, step.call->kind == call_kind::wait && !is_operator ? " after " : " for ",
               copy_text(*step.copy));
  }

  const step_facts& facts_;
  std::map<stack_id, nanoseconds> weights_;
  std::map<stack_id, site> sites_;
};

/// Some of the GPU's work in the steps.
struct kernel_group {
  nanoseconds time{0};
  std::uint64_t calls = 0;
  std::string largest;
  std::vector<line_group> places;
  std::vector<const timed_work*> work;

  /// The share of its time that `is_wanted` picks.
  template <class Wanted>
  [[nodiscard]] double share_where(Wanted is_wanted) const {
    nanoseconds sum{0};
    for (const timed_work* each : work) sum += is_wanted(*each) ? each->time.length() : nanoseconds(0);
    return share_of(sum, time);
  }
};

template <class Wanted>
kernel_group kernels_where(const step_facts& facts, const Wanted& is_wanted) {
  kernel_group group;
  std::map<text_id, nanoseconds> by_name;
  std::map<stack_id, nanoseconds> by_stack;
  for (const timed_work& each : facts.line.work) {
    if (!is_wanted(each) || !facts.steady.holds(each.time.start)) continue;
    ++group.calls;
    group.work.push_back(&each);
    group.time += each.time.length();
    by_name[each.name] += each.time.length();
    by_stack[each.place] += each.time.length();
  }
  const auto largest = std::max_element(by_name.begin(), by_name.end(),
                                        [](const auto& a, const auto& b) { return a.second < b.second; });
  if (largest != by_name.end()) group.largest = short_kernel_name(facts.line.run.text(largest->first));
  group.places = group_by_line(facts.line.stacks, facts.grouping, by_stack);
  return group;
}

inline kernel_group kernels_of_kind(const step_facts& facts, kernel_kind kind) {
  return kernels_where(facts, [kind](const timed_work& each) { return each.is(kind); });
}

inline std::string group_text(const step_facts& facts, const kernel_group& group) {
  return cat("such kernels run ", how_often(facts.per_step(group.calls)), ", for ",
             duration_text(facts.per_step(group.time)), " in all; the longest is ", group.largest);
}

GPUGUARD_DETAIL_END_INTERNAL
