// Whether memory grows steadily, and whether that will end the job. The `watch` and the explanations share
// it.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/snapshot.hpp>

#include <gpuguard/detail/base/terminal_text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline std::uint64_t excess(std::uint64_t bytes, std::uint64_t over) { return bytes - std::min(bytes, over); }

/// An estimate may be out of any range.
inline std::uint64_t whole_bytes(double estimate) {
  return static_cast<std::uint64_t>(std::clamp(estimate, 0.0, 1e18));
}

/// The latest samples stay as they are, and older ones merge, so that a run of any length fits.
template <class Sample, class Merge>
void add_merging(std::vector<Sample>& samples, const Sample& next, Merge merged) {
  constexpr std::size_t most_samples = 512;
  constexpr std::size_t kept_whole = 128;
  samples.push_back(next);
  if (samples.size() < most_samples) return;
  const std::chrono::nanoseconds longest = (next.end - samples.front().start) / kept_whole;
  std::size_t last = 0;
  for (std::size_t i = 1; i < samples.size(); ++i) {
    const Sample each = samples[i];
    if (i + kept_whole < samples.size() && each.end - samples[last].start <= longest) {
      samples[last] = merged(samples[last], each);
    } else {
      samples[++last] = each;
    }
  }
  samples.resize(last + 1);
}

inline void add_memory_sample(std::vector<memory_sample>& samples, const memory_sample& next) {
  add_merging(samples, next, [](const memory_sample& one, const memory_sample& later) {
    return memory_sample{
        one.start,      later.end, std::min(one.least, later.least), std::max(one.most, later.most),
        later.reserved, later.held};
  });
}

/// A steady rise that lasts until the last sample.
struct memory_trend {
  std::chrono::nanoseconds since{0};
  std::chrono::nanoseconds length{0};
  /// Above any level that memory had kept before.
  std::uint64_t grown = 0;
  double bytes_per_second = 0;
  /// The most in use during its last part.
  std::uint64_t latest_peak = 0;
};

/// A stretch of several steps. Its floor is what none of them gave back.
struct memory_floor {
  std::chrono::nanoseconds start;
  std::uint64_t least;
  std::uint64_t most;
};

/// The latest comes first.
inline std::vector<memory_floor> floors_of(const std::vector<memory_sample>& samples,
                                           std::chrono::nanoseconds since, std::chrono::nanoseconds length) {
  std::vector<memory_floor> floors;
  std::chrono::nanoseconds end = samples.back().end;
  memory_floor next{end, ~std::uint64_t{0}, 0};
  for (auto each = samples.rbegin(); each != samples.rend() && each->start >= since; ++each) {
    next = {each->start, std::min(next.least, each->least), std::max(next.most, each->most)};
    if (end - next.start < length) continue;
    floors.push_back(next);
    end = next.start;
    next = {end, ~std::uint64_t{0}, 0};
  }
  return floors;
}

inline constexpr std::size_t least_rises = 5;
inline constexpr std::uint64_t least_growth_told = 64 << 20;

/// A leak raises the floor again and again, at about one rate. A cache that warms up slows down, varying
/// shapes move only the peaks, and a first validation pass raises the floor once. A leak in each epoch shows
/// only in long parts, so their length is doubled from `shortest_part` on.
inline std::optional<memory_trend> find_growth(const std::vector<memory_sample>& samples,
                                               std::chrono::nanoseconds since,
                                               std::chrono::nanoseconds shortest_part) {
  std::optional<memory_trend> largest;
  for (auto length = std::max<std::chrono::nanoseconds>(shortest_part, std::chrono::milliseconds(100));
       !samples.empty(); length *= 2) {
    const std::vector<memory_floor> floors = floors_of(samples, since, length);
    if (floors.size() <= least_rises) break;
    const auto rate = [&floors](std::size_t earlier, std::size_t later) {
      return static_cast<double>(excess(floors[later].least, floors[earlier].least)) /
             std::chrono::duration<double>(floors[later].start - floors[earlier].start).count();
    };
    const double latest_rate = rate(2, 0);
    std::size_t first = 0;
    while (first + 1 < floors.size() && 4 * rate(first + 1, first) > latest_rate &&
           rate(first + 1, first) < 2 * latest_rate)
      ++first;
    std::uint64_t before = 0;
    for (std::size_t i = first; i < floors.size(); ++i) before = std::max(before, floors[i].least);
    const std::uint64_t grown = excess(floors[0].least, before);
    const bool is_steady = first >= least_rises && rate(first / 2, 0) >= 0.75 * rate(first, first / 2);
    if (is_steady && grown > (largest ? largest->grown : 0))
      largest = {floors[first].start, samples.back().end - floors[first].start, grown, rate(first, 0),
                 floors[0].most};
  }
  return largest;
}

/// Nothing tells a cache that fills at an even rate from a leak. So growth must have taken a tenth of the
/// `room` that was left, or have lasted two minutes and be due to take all within a day. In its first seconds
/// even a cache that slows down looks even, so it must then have taken a quarter.
inline bool is_alarming(const memory_trend& trend, std::uint64_t room) {
  constexpr double a_day = 24 * 3600;
  const bool has_lasted =
      trend.length >= std::chrono::minutes(2) && trend.bytes_per_second * a_day >= static_cast<double>(room);
  return trend.grown >= least_growth_told &&
         ((trend.length < std::chrono::seconds(5) ? 3 : 9) * trend.grown >= room || has_lasted);
}

/// "40 s", "12 minutes", "3 hours".
inline std::string rough_time_text(double seconds) {
  if (seconds < 120) return fixed(std::max(seconds, 1.0), 0) + " s";
  if (seconds < 2 * 3600) return fixed(seconds / 60, 0) + " minutes";
  return seconds < 48 * 3600 ? fixed(seconds / 3600, 0) + " hours"
                             : fixed(seconds / (24 * 3600), 0) + " days";
}

/// "it has grown by 1.2 GiB in 40 s".
inline std::string grown_text(const memory_trend& trend) {
  return cat("it has grown by ", bytes_text(trend.grown), " in ",
             rough_time_text(std::chrono::duration<double>(trend.length).count()));
}

/// For a job whose steps are not known.
inline std::string growth_by_time_text(const memory_trend& trend, std::optional<std::uint64_t> room) {
  return cat("GPU memory grows by ", bytes_text(whole_bytes(60 * trend.bytes_per_second)), " a minute",
             room ? ", and will run out in about " +
                        rough_time_text(static_cast<double>(*room) / trend.bytes_per_second)
                  : "");
}

GPUGUARD_DETAIL_END_INTERNAL
