#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <utility>

#include <gpuguard/detail/timing/histogram.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

using host_clock = std::chrono::steady_clock;

struct measurement {
  host_clock::time_point issued;
  std::chrono::nanoseconds time{0};
  std::chrono::nanoseconds host{0};
  std::chrono::nanoseconds backlog{0};
  std::uint64_t bytes = 0;
  std::uint64_t items = 0;
};

/// Why a pass that should have been measured was not.
enum class miss { in_capture, too_many_pending, context_lost, cuda_error };
inline constexpr std::size_t miss_kinds = 4;

/// The statistics of one scope. The earliest pass is kept apart as the warm-up.
struct tally {
  std::optional<measurement> first;
  /// The sum of the passes after the first.
  measurement later;
  histogram spread;
  std::chrono::nanoseconds min = std::chrono::nanoseconds::max();
  std::chrono::nanoseconds max{0};
  std::array<std::uint64_t, miss_kinds> misses{};
  std::uint64_t sampled_out = 0;
  std::uint64_t pending = 0;
  std::uint64_t replays = 0;

  void add(measurement pass) {
    if (!first) {
      first = pass;
      return;
    }
    // Streams and threads are read out in any order.
    if (pass.issued < first->issued) std::swap(pass, *first);
    add_to_later(pass);
    spread.add(pass.time);
    min = std::min(min, pass.time);
    max = std::max(max, pass.time);
  }

  void add(miss reason) { ++misses[static_cast<std::size_t>(reason)]; }

  void merge(const tally& other) {
    if (other.first) add(*other.first);
    add_to_later(other.later);
    spread.merge(other.spread);
    min = std::min(min, other.min);
    max = std::max(max, other.max);
    for (std::size_t i = 0; i < miss_kinds; ++i) misses[i] += other.misses[i];
    sampled_out += other.sampled_out;
    pending += other.pending;
    replays += other.replays;
  }

 private:
  void add_to_later(const measurement& part) {
    later.time += part.time;
    later.host += part.host;
    later.backlog += part.backlog;
    later.bytes += part.bytes;
    later.items += part.items;
  }
};

GPUGUARD_DETAIL_END_INTERNAL
