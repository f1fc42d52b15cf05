// What the host was doing while the GPU had no work.

#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/explain/timeline.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A stretch in which the GPU ran nothing.
struct idle_gap {
  time_span time;
  /// The place in `timeline::work` of the work that ended it.
  std::size_t next = 0;
  /// The first part of `time`, in which that work had not been launched. The rest it spent in the queue.
  time_span host_late;
};

/// What the GPU itself takes between two queued kernels.
inline constexpr nanoseconds kernel_turnaround{1500};

/// The GPU's clock is mapped onto the host's by interpolation, which can be this far off.
inline constexpr nanoseconds clock_error = std::chrono::microseconds(100);

inline time_span late_part(time_span gap, const timed_work& before, const timed_work& next, bool has_calls) {
  const time_span none{gap.start, gap.start};
  const bool is_short = gap.length() <= 3 * kernel_turnaround;
  if (next.launch == nullptr) return has_calls || is_short || next.call == before.call ? none : gap;
  if (next.launch == before.launch || (is_short && next.launch->time.end + 2 * kernel_turnaround < gap.start))
    return none;
  return {gap.start, std::clamp(next.launch->time.end + clock_error, gap.start, gap.end)};
}

inline std::vector<idle_gap> find_gaps(const timeline& line) {
  const bool has_calls =
      stdx::any_of(line.work, [](const timed_work& each) { return each.launch != nullptr; });
  std::vector<idle_gap> gaps;
  const timed_work* last_to_end = &line.work.front();
  for (std::size_t i = 1; i < line.work.size(); ++i) {
    const timed_work& next = line.work[i];
    const time_span gap{last_to_end->time.end, next.time.start};
    if (gap.length().count() > 0) gaps.push_back({gap, i, late_part(gap, *last_to_end, next, has_calls)});
    if (next.time.end > last_to_end->time.end) last_to_end = &next;
  }
  return gaps;
}

// The calls in which the host stands still until the GPU has caught up.

enum class idle_cause { input_stall, launch_bound, host_sync, pageable_copy, allocation };

struct blocking_call {
  const timed_call* call;
  /// It includes the wait that follows a copy.
  time_span time;
  idle_cause cause;
  /// What it copies, or waits for.
  const timed_work* copy;
};

/// Up to this size the driver takes an upload at once, and pinning would gain nothing.
inline constexpr std::uint64_t largest_small_copy = 64 << 10;

inline bool is_large_pageable_copy(const gpu_work& work) {
  return work.pageable && work.bytes > largest_small_copy;
}

/// They come in the order of their ends.
inline std::vector<blocking_call> find_blocking_calls(const timeline& line) {
  std::unordered_map<const timed_call*, const timed_work*> copies;
  for (const timed_work& each : line.work) {
    if (each.kind == work_kind::upload || each.kind == work_kind::download)
      copies.emplace(each.launch, &each);
  }

  std::vector<blocking_call> found;
  // Each thread's last call, if that was a copy. Frameworks follow one with a wait, and the two are one
  // event.
  std::unordered_map<std::uint32_t, blocking_call> open_copies;
  const auto close_copy = [&](std::uint32_t thread) {
    const auto open = open_copies.find(thread);
    if (open == open_copies.end()) return;
    const blocking_call& last = open->second;
    // JAX reads a value through threads and waits of its own, so the copy is all that shows.
    const bool is_awaited = last.copy->pageable || line.run.framework == framework::jax;
    const bool blocks = last.cause == idle_cause::pageable_copy ||
                        !contains(line.run.text(last.call->name), "Async") ||
                        (is_awaited && last.copy->kind == work_kind::download);
    if (blocks) found.push_back(last);
    open_copies.erase(open);
  };
  for (const timed_call& call : line.calls) {
    if (!may_block(call.kind)) continue;
    if (call.kind == call_kind::wait) {
      blocking_call wait{&call, call.time, idle_cause::host_sync, nullptr};
      if (const auto open = open_copies.find(call.thread); open != open_copies.end()) {
        const blocking_call& copy = open->second;
        wait = {copy.cause == idle_cause::pageable_copy ? copy.call : &call,
                {copy.time.start, call.time.end},
                copy.cause,
                copy.copy};
        open_copies.erase(open);
      }
      found.push_back(wait);
      continue;
    }
    close_copy(call.thread);
    if (call.kind == call_kind::release) found.push_back({&call, call.time, idle_cause::allocation, nullptr});
    if (const auto copy = copies.find(&call); copy != copies.end()) {
      const idle_cause cause =
          is_large_pageable_copy(*copy->second) ? idle_cause::pageable_copy : idle_cause::host_sync;
      open_copies[call.thread] = {&call, call.time, cause, copy->second};
    }
  }
  while (!open_copies.empty()) close_copy(open_copies.begin()->first);
  std::sort(found.begin(), found.end(),
            [](const blocking_call& a, const blocking_call& b) { return a.time.end < b.time.end; });
  return found;
}

// Shares out the GPU's idle time among its causes, by asking what would be left of each gap without one.

/// The calls from one place in the program.
struct culprit {
  blocking_call example{};
  std::uint64_t calls = 0;
  nanoseconds cost{0};
};

struct cause_account {
  nanoseconds cost{0};
  /// Gaps for `input_stall` and `launch_bound`; calls for the others.
  std::uint64_t events = 0;
  std::map<std::pair<text_id, text_id>, culprit> culprits;

  culprit& culprit_for(const blocking_call& blocking) {
    return culprits.try_emplace({blocking.call->name, blocking.call->source}, culprit{blocking})
        .first->second;
  }
};

struct idle_blame {
  std::array<cause_account, 5> causes;
  std::vector<idle_gap> stalls;
  /// Idle time that only the recording caused.
  nanoseconds own_cost{0};

  cause_account& operator[](idle_cause cause) { return causes[static_cast<std::size_t>(cause)]; }
  const cause_account& operator[](idle_cause cause) const { return causes[static_cast<std::size_t>(cause)]; }
};

/// Walks through the gaps in order, with two running sums:
///  - the lead that the host would have, had it not blocked. A gap that this lead would have closed is the
///    blocking call's; one that it would not is there anyway.
///  - the time by which recording has delayed the host. That part of a gap is nobody's fault.
class idle_accountant {
 public:
  /// `judged` is the time to be accounted for, in `steps` steps of `mean_step`. No steps: one span that long.
  idle_accountant(const timeline& line, const span_set& judged, std::size_t steps, nanoseconds mean_step)
      : line_(line), judged_(judged), steps_(steps), mean_step_(mean_step) {
    for (const timed_work& each : line.work) {
      if (each.launch != nullptr) launchers_.insert(each.launch->thread);
    }
  }

  idle_blame account_for(const std::vector<idle_gap>& gaps) {
    return account_for(gaps, [](const idle_gap&, const idle_blame&) {});
  }

  /// `after_gap` is given each gap, and the blame up to its end.
  template <class AfterGap>
  idle_blame account_for(const std::vector<idle_gap>& gaps, AfterGap after_gap) {
    set_pause_limit(gaps);
    const auto lone_stalls = std::count_if(gaps.begin(), gaps.end(), [&](const idle_gap& gap) {
      return is_long(gap) && !ends_in_upload(gap) && judged_.holds(gap.time.start);
    });
    // Many long gaps in a step are slow launches, not one stall.
    stalls_are_few_ = steps_ == 0 || static_cast<std::size_t>(lone_stalls) <= 3 * steps_;
    count_calls();
    for (const idle_gap& gap : gaps) {
      catch_up_with(gap);
      share_out(gap);
      after_gap(gap, blame_);
    }
    return std::move(blame_);
  }

 private:
  /// Where the host is late for most launches, one gap must stand well out from the rest to be a stall.
  void set_pause_limit(const std::vector<idle_gap>& gaps) {
    std::vector<nanoseconds> lengths;
    for (const idle_gap& gap : gaps) {
      if (gap.host_late.length().count() > 0 && judged_.holds(gap.time.start))
        lengths.push_back(gap.time.length());
    }
    if (lengths.size() > 10 * std::max<std::size_t>(steps_, 1))
      pause_limit_ = 20 * quantile(std::move(lengths), 0.5);
  }

  void count_calls() {
    for (const blocking_call& each : blocking_) {
      if (each.cause == idle_cause::allocation || !judged_.holds(each.time.start)) continue;
      ++blame_[each.cause].events;
      ++blame_[each.cause].culprit_for(each).calls;
    }
    const span_set idle = judged_.without(line_.busy);
    for (const timed_call& call : line_.calls) {
      if ((call.kind != call_kind::allocate && call.kind != call_kind::release) ||
          !judged_.holds(call.time.start))
        continue;
      cause_account& account = blame_[idle_cause::allocation];
      culprit& place = account.culprit_for({&call, call.time, idle_cause::allocation, nullptr});
      ++account.events;
      ++place.calls;
      place.cost += idle.overlap(call.time);
    }
  }

  /// The part of a gap that the host spent outside CUDA.
  [[nodiscard]] nanoseconds elsewhere(const idle_gap& gap) const {
    const timed_work& next = line_.work[gap.next];
    const time_span before_launch{gap.host_late.start, std::min(gap.host_late.end, next.launched_at())};
    return std::max(before_launch.length() - inside_cuda_.overlap(before_launch), {});
  }

  [[nodiscard]] bool ends_in_upload(const idle_gap& gap) const {
    const std::size_t end = std::min(gap.next + 3, line_.work.size());
    for (std::size_t i = gap.next; i < end; ++i) {
      if (line_.work[i].kind == work_kind::upload) return true;
    }
    return false;
  }

  /// Longer than a framework's own pauses between two launches.
  [[nodiscard]] bool is_long(const idle_gap& gap) const {
    using namespace std::chrono_literals;
    const nanoseconds in_any_step = line_.run.framework == framework::cuda ? 100us : 1000us;
    const nanoseconds in_this_step =
        ends_in_upload(gap) ? mean_step_ / 200 : std::max(steps_ > 0 ? mean_step_ / 20 : 0ns, pause_limit_);
    const nanoseconds least = std::max(in_any_step, in_this_step);
    return gap.host_late.length() >= least && elsewhere(gap) >= least;
  }

  void catch_up_with(const idle_gap& gap) {
    for (; next_work_ <= gap.next; ++next_work_) {
      const timed_work& each = line_.work[next_work_];
      for (; next_blocking_ < blocking_.size() && blocking_[next_blocking_].time.end <= each.launched_at();
           ++next_blocking_) {
        last_blocking_ = &blocking_[next_blocking_];
        if (launchers_.count(last_blocking_->call->thread) == 0) continue;
        lead_ = std::min(lead_ + line_.busy.overlap(last_blocking_->time) + std::exchange(delay_, {}),
                         mean_step_);
        lead_lost_to_ = last_blocking_;
      }
      // Each node of a graph costs about half as much as a launch of its own.
      const bool is_node = next_work_ > 0 && each.call == line_.work[next_work_ - 1].call;
      delay_ += line_.run.cost_per_launch / (is_node ? 2 : 1);
      if (!judged_.holds(each.time.start)) delay_ = std::min(delay_, line_.run.cost_per_launch);
    }
  }

  /// The blocking call that drained the queue, or that the gap ends with; null if there is none.
  [[nodiscard]] const blocking_call* drained_by(const idle_gap& gap) const {
    if (next_blocking_ < blocking_.size() && blocking_[next_blocking_].copy == &line_.work[gap.next]) {
      return &blocking_[next_blocking_];
    }
    const bool is_fresh = last_blocking_ != nullptr &&
                          last_blocking_->time.end + clock_error >= gap.time.start &&
                          last_blocking_->time.end > line_.work[gap.next - 1].launched_at();
    return is_fresh ? last_blocking_ : nullptr;
  }

  void share_out(const idle_gap& gap) {
    nanoseconds left = judged_.overlap(gap.host_late);
    const auto take = [&left](nanoseconds wanted) {
      const nanoseconds taken = std::min(left, wanted);
      left -= taken;
      return taken;
    };
    const auto charge = [this](const blocking_call& blocking, nanoseconds cost) {
      blame_[blocking.cause].cost += cost;
      blame_[blocking.cause].culprit_for(blocking).cost += cost;
    };
    const nanoseconds delayed = take(delay_);
    delay_ -= delayed;
    blame_.own_cost += delayed + take(recording_.overlap(gap.host_late));
    blame_[idle_cause::allocation].cost += take(allocating_.overlap(gap.host_late));
    if (left.count() == 0) return;

    if (is_long(gap) && (stalls_are_few_ || ends_in_upload(gap))) {
      blame_[idle_cause::input_stall].cost += take(elsewhere(gap));
      ++blame_[idle_cause::input_stall].events;
      blame_.stalls.push_back(gap);
    }
    if (const blocking_call* blocking = drained_by(gap)) {
      lead_ -= std::min(lead_, left);
      charge(*blocking, take(left));
    } else if (lead_lost_to_ != nullptr) {
      const nanoseconds closed = take(lead_);
      lead_ -= closed;
      charge(*lead_lost_to_, closed);
    }
    if (left.count() == 0) return;
    // Without the host's calls, a download is the only sign of a wait.
    const bool follows_download = launchers_.empty() && line_.work[gap.next - 1].kind == work_kind::download;
    cause_account& account = blame_[follows_download ? idle_cause::host_sync : idle_cause::launch_bound];
    account.cost += left;
    ++account.events;
  }

  const timeline& line_;
  const span_set& judged_;
  std::size_t steps_;
  nanoseconds mean_step_;
  std::vector<blocking_call> blocking_ = find_blocking_calls(line_);
  span_set allocating_ = line_.call_spans({call_kind::allocate, call_kind::release});
  span_set recording_ = line_.call_spans({call_kind::recording});
  span_set inside_cuda_ =
      allocating_.with(recording_).with(line_.call_spans({call_kind::copy, call_kind::launch}));
  std::set<std::uint32_t> launchers_;
  nanoseconds pause_limit_{0};
  bool stalls_are_few_ = true;

  std::size_t next_work_ = 0;
  std::size_t next_blocking_ = 0;
  const blocking_call* last_blocking_ = nullptr;
  const blocking_call* lead_lost_to_ = nullptr;
  nanoseconds lead_{0};
  nanoseconds delay_{0};
  idle_blame blame_;
};

GPUGUARD_DETAIL_END_INTERNAL
