#pragma once

#include <chrono>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/timing/throttled_time.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

enum class timer_kind { async, sync, host };

[[nodiscard]] constexpr const char* to_string(timer_kind kind) noexcept {
  return kind == timer_kind::async ? "async" : (kind == timer_kind::sync ? "sync" : "host");
}

/// One scope at one place in the tree, on one device, over all threads. An empty value was not measured.
struct scope_timing {
  using duration = std::optional<std::chrono::nanoseconds>;

  std::string name;
  timer_kind kind = timer_kind::async;
  std::optional<int> device;

  /// The sum of the four counts that follow.
  std::uint64_t calls = 0;
  std::uint64_t measured = 0;
  std::uint64_t sampled_out = 0;
  std::uint64_t pending = 0;
  std::uint64_t not_measured = 0;
  /// How many of `measured` are replays of a graph. Replays between two read-outs are not seen, or counted.
  std::uint64_t replays = 0;

  /// With the first call. Passes that were sampled out count at the mean.
  duration total;
  /// The total, less that of the children on the same clock and stream.
  duration self;
  /// The warm-up. The statistics below leave it out.
  duration first;
  duration mean;
  duration min;
  duration max;
  duration p50;
  duration p99;

  /// `sync_timer` only: sums over all calls.
  duration host;
  duration backlog;

  std::optional<double> bytes_per_second;
  std::optional<double> items_per_second;

  std::vector<scope_timing> children;
};

/// What a report leaves out, and why.
struct timing_gaps {
  /// Passes through scopes beyond a thread's 4,096 names or 64 levels.
  std::uint64_t too_many_scopes = 0;
  /// The GPU was more than 4,096 scopes behind the thread.
  std::uint64_t too_many_pending = 0;
  std::uint64_t in_capture = 0;
  /// The device was reset before they were read.
  std::uint64_t context_lost = 0;
  std::uint64_t cuda_error = 0;
  std::uint64_t pending = 0;
};

struct timing_report {
  std::vector<scope_timing> scopes;
  timing_gaps gaps;
  /// One for each GPU that a `watch` has sampled since the last reset.
  std::vector<throttled_time> throttling;

  /// The first scope at a path such as `{"step", "forward"}`; null if there is none.
  [[nodiscard]] const scope_timing* find(std::initializer_list<std::string_view> path,
                                         std::optional<int> device = {}) const noexcept {
    return find_below(scopes, path.begin(), path.end(), device);
  }

 private:
  static const scope_timing* find_below(const std::vector<scope_timing>& level, const std::string_view* name,
                                        const std::string_view* end, std::optional<int> device) noexcept {
    if (name == end) return nullptr;
    for (const scope_timing& scope : level) {
      if (scope.name != *name) continue;
      if (name + 1 == end && (!device || scope.device == device)) return &scope;
      if (const scope_timing* found = find_below(scope.children, name + 1, end, device)) return found;
    }
    return nullptr;
  }
};

GPUGUARD_DETAIL_END_INTERFACE
