// One GPU's part of a recording, in the order of time.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <utility>
#include <vector>

#include <gpuguard/recording.hpp>

#include <gpuguard/detail/explain/kinds.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Orders records by the start of their `time`, with an outer one before those inside it.
struct outer_first {
  template <class Timed>
  bool operator()(const Timed& a, const Timed& b) const {
    return std::pair(a.time.start, b.time.end) < std::pair(b.time.start, a.time.end);
  }
};

using std::chrono::nanoseconds;

inline nanoseconds scaled(nanoseconds time, double factor) {
  return nanoseconds(static_cast<nanoseconds::rep>(static_cast<double>(time.count()) * factor));
}

inline double share_of(nanoseconds part, nanoseconds whole) {
  return whole.count() > 0 ? static_cast<double>(part.count()) / static_cast<double>(whole.count()) : 0;
}

/// The value that `share` of `values` lie below. There must be some.
template <class Value>
Value quantile(std::vector<Value> values, double share) {
  const auto place = static_cast<std::ptrdiff_t>(share * static_cast<double>(values.size() - 1));
  std::nth_element(values.begin(), values.begin() + place, values.end());
  return values[static_cast<std::size_t>(place)];
}

/// A set of instants, in which each counts once.
class span_set {
 public:
  span_set() = default;
  explicit span_set(std::vector<time_span> any) {
    const auto earlier = [](const time_span& a, const time_span& b) { return a.start < b.start; };
    if (!std::is_sorted(any.begin(), any.end(), earlier)) std::sort(any.begin(), any.end(), earlier);
    for (const time_span& span : any) {
      if (span.end <= span.start) continue;
      if (spans_.empty() || span.start > spans_.back().end) spans_.push_back(span);
      spans_.back().end = std::max(spans_.back().end, span.end);
    }
    for (const time_span& span : spans_) before_.push_back(before_.back() + span.length());
  }

  /// The spans are in order, and do not touch.
  [[nodiscard]] const std::vector<time_span>& spans() const { return spans_; }
  [[nodiscard]] nanoseconds total() const { return before_.back(); }

  [[nodiscard]] nanoseconds overlap(time_span span) const {
    return span.end > span.start ? until(span.end) - until(span.start) : nanoseconds(0);
  }

  [[nodiscard]] nanoseconds overlap(const span_set& other) const {
    nanoseconds sum{0};
    for (const time_span& span : other.spans_) sum += overlap(span);
    return sum;
  }

  [[nodiscard]] bool holds(nanoseconds instant) const {
    const std::size_t next = first_ending_after(instant);
    return next < spans_.size() && spans_[next].start <= instant;
  }

  [[nodiscard]] span_set with(const span_set& other) const {
    std::vector<time_span> both = spans_;
    both.insert(both.end(), other.spans_.begin(), other.spans_.end());
    return span_set(std::move(both));
  }

  [[nodiscard]] span_set without(const span_set& other) const {
    std::vector<time_span> left;
    for (time_span span : spans_) {
      for (std::size_t i = other.first_ending_after(span.start);
           i < other.spans_.size() && other.spans_[i].start < span.end; ++i) {
        left.push_back({span.start, other.spans_[i].start});
        span.start = other.spans_[i].end;
      }
      left.push_back(span);
    }
    return span_set(std::move(left));
  }

 private:
  [[nodiscard]] std::size_t first_ending_after(nanoseconds instant) const {
    const auto found = std::partition_point(spans_.begin(), spans_.end(),
                                            [instant](const time_span& span) { return span.end <= instant; });
    return static_cast<std::size_t>(found - spans_.begin());
  }

  [[nodiscard]] nanoseconds until(nanoseconds instant) const {
    const std::size_t next = first_ending_after(instant);
    return before_[next] +
           (next < spans_.size() ? std::max(instant - spans_[next].start, {}) : nanoseconds(0));
  }

  std::vector<time_span> spans_;
  /// The length of all spans before each one, and of them all.
  std::vector<nanoseconds> before_{nanoseconds(0)};
};

struct timed_call : host_call {
  call_kind kind = call_kind::other;
};

struct timed_work : gpu_work {
  kernel_kind role = kernel_kind::other;
  /// Null if the call was not recorded.
  const timed_call* launch = nullptr;

  [[nodiscard]] nanoseconds launched_at() const {
    return launch != nullptr ? launch->time.start : time.start;
  }
};

/// The hashes of a set of names can be added up.
inline std::uint64_t hash_of(text_id name) {
  const std::uint64_t number = 1 + static_cast<std::uint64_t>(name);
  return (number * 0x9E3779B97F4A7C15U >> 32U) * number;
}

/// One GPU's part of a recording, in order of time, with each piece of work tied to its call.
class timeline {
 public:
  timeline(const recording& whole, std::uint32_t ordinal) : run(whole), gpu(ordinal) {
    read_calls();
    read_work();
  }
  timeline(const timeline&) = delete;
  timeline& operator=(const timeline&) = delete;
  ~timeline() = default;

  const recording& run;
  std::uint32_t gpu;
  std::vector<timed_call> calls;
  std::vector<timed_work> work;
  /// Whenever any of `work` runs.
  span_set busy;

  template <class Wanted>
  [[nodiscard]] span_set work_spans(Wanted wanted) const {
    std::vector<time_span> spans;
    for (const timed_work& each : work) {
      if (wanted(each)) spans.push_back(each.time);
    }
    return span_set(std::move(spans));
  }

  [[nodiscard]] span_set call_spans(std::initializer_list<call_kind> kinds) const {
    std::vector<time_span> spans;
    for (const timed_call& each : calls) {
      if (holds(kinds, each.kind)) spans.push_back(each.time);
    }
    return span_set(std::move(spans));
  }

  /// How many pieces of work start before `instant`.
  [[nodiscard]] std::size_t work_before(nanoseconds instant) const {
    const auto found = std::partition_point(
        work.begin(), work.end(), [instant](const timed_work& each) { return each.time.start < instant; });
    return static_cast<std::size_t>(found - work.begin());
  }

  /// Null if the recording says nothing of this GPU.
  [[nodiscard]] const device_snapshot* card() const {
    for (const device_snapshot& each : run.gpus) {
      if (each.ordinal == static_cast<int>(gpu)) return &each;
    }
    return nullptr;
  }

 private:
  /// `classify` of a text, worked out once for each.
  template <class Kind>
  auto remembering(Kind (*classify)(std::string_view)) const {
    return
        [this, classify, known = std::vector<std::optional<Kind>>(run.texts.size())](text_id name) mutable {
          std::optional<Kind>& kind = known.at(static_cast<std::size_t>(name));
          if (!kind) kind = classify(run.text(name));
          return *kind;
        };
  }

  void read_calls() {
    auto kind_of = remembering(kind_of_call);
    calls.reserve(run.calls.size());
    for (const host_call& each : run.calls) calls.push_back({each, kind_of(each.name)});
    std::sort(calls.begin(), calls.end(), outer_first());
  }

  void read_work() {
    // The runtime's call comes before the driver's within it, which has the same id.
    std::unordered_map<std::uint32_t, const timed_call*> launches(calls.size());
    for (const timed_call& each : calls) {
      if (each.id != 0 && may_queue_work(each.kind)) launches.emplace(each.id, &each);
    }
    auto role_of = remembering(kind_of_kernel);
    for (const gpu_work& each : run.work) {
      if (each.gpu != gpu) continue;
      const auto launch = launches.find(each.call);
      work.push_back({each, each.kind == work_kind::kernel ? role_of(each.name) : kernel_kind::other,
                      launch != launches.end() ? launch->second : nullptr});
    }
    std::sort(work.begin(), work.end(), [](const timed_work& a, const timed_work& b) {
      return std::pair(a.time.start, a.call) < std::pair(b.time.start, b.call);
    });
    busy = work_spans([](const timed_work&) { return true; });
  }
};

GPUGUARD_DETAIL_END_INTERNAL
