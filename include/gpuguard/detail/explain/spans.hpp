// Sums and sets of stretches of time.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <utility>
#include <vector>

#include <gpuguard/recording.hpp>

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

inline double seconds_of(nanoseconds time) { return std::chrono::duration<double>(time).count(); }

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

inline nanoseconds median_length(const std::vector<time_span>& spans) {
  std::vector<nanoseconds> lengths;
  lengths.reserve(spans.size());
  for (const time_span& span : spans) lengths.push_back(span.length());
  const nanoseconds lower = quantile(lengths, 0.5);
  if (lengths.size() % 2 == 1) return lower;
  const auto upper = lengths.begin() + static_cast<std::ptrdiff_t>(lengths.size() / 2);
  std::nth_element(lengths.begin(), upper, lengths.end());
  return (lower + *upper) / 2;
}

inline nanoseconds overlap_of(time_span one, time_span other) {
  return std::max(std::min(one.end, other.end) - std::max(one.start, other.start), {});
}

GPUGUARD_DETAIL_END_INTERNAL
