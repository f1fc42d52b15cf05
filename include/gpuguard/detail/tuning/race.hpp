#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/driver/stopwatch.hpp>
#include <gpuguard/detail/erase_if.hpp>
#include <gpuguard/detail/text/unicode.hpp>
#include <gpuguard/tuning/candidate.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct race_result {
  std::string winner;
  std::chrono::nanoseconds time{0};
  /// Of the first candidate that ran.
  std::chrono::nanoseconds heuristic_time{0};
};

/// Times candidates in turns, so that a drift of the clocks meets all alike. Each keeps its best time:
/// whatever disturbs a run only slows it.
class race {
 public:
  race(const context& owner, cudaStream_t stream, call_site where)
      : stopwatch_(owner, stream), where_(where) {}

  /// `candidates` come in the heuristic's order. Throws `error` if none runs, or CUDA fails.
  race_result run(const std::vector<candidate>& candidates, const std::string& operation) {
    std::vector<runner> field;
    field.reserve(candidates.size());
    for (const candidate& each : candidates) field.push_back({&each});
    for (int round = 0; round < rounds; ++round) {
      for (runner& each : field) {
        if (!each.dropped) take_turn(each, round < warm_up_rounds ? 1 : repeats_for(each.best));
      }
      erase_where(field, [](const runner& each) { return each.failed; });
      if (field.empty())
        reject(cat("no candidate for '", printable(operation), "' could run: ", printable(failures_)),
               where_);
      if (round + 1 >= warm_up_rounds && drop_slow(field, round < warm_up_rounds ? hopeless : behind) == 1)
        break;
    }
    const runner& best = fastest(field);
    const runner& winner = field.front().best > best.best * worth_a_switch ? best : field.front();
    return {winner.entry->name, winner.best, field.front().best};
  }

 private:
  /// The first run loads kernels, so it takes a second before any candidate can be judged.
  static constexpr int warm_up_rounds = 2;
  static constexpr int rounds = 7;
  static constexpr double hopeless = 4;
  static constexpr double behind = 1.5;
  /// A smaller lead may be noise, and the heuristic's choice then stands.
  static constexpr double worth_a_switch = 1.02;

  struct runner {
    const candidate* entry;
    std::chrono::nanoseconds best = std::chrono::nanoseconds::max();
    bool dropped = false;
    bool failed = false;
  };

  /// Enough runs for the few microseconds of a launch and two events not to matter.
  static int repeats_for(std::chrono::nanoseconds each) {
    constexpr std::chrono::nanoseconds long_enough = std::chrono::microseconds(500);
    constexpr int most = 32;
    return each * most <= long_enough ? most : static_cast<int>(long_enough / each) + 1;
  }

  static const runner& fastest(const std::vector<runner>& field) {
    return *std::min_element(field.begin(), field.end(),
                             [](const runner& a, const runner& b) { return a.best < b.best; });
  }

  /// Returns how many go on.
  static int drop_slow(std::vector<runner>& field, double factor) {
    const auto limit = fastest(field).best * factor;
    int left = 0;
    for (runner& each : field) {
      each.dropped = each.best > limit;
      if (!each.dropped) ++left;
    }
    return left;
  }

  void take_turn(runner& each, int repeats) {
    require(stopwatch_.start(), where_);
    std::string reason = "it returned false";
    bool ran = true;
    const auto work = [&] {
      for (int i = 0; i < repeats && ran; ++i) ran = each.entry->run();
    };
    each.failed = !run_contained(work, reason) || !ran;
    std::chrono::nanoseconds elapsed{0};
    require(stopwatch_.stop(elapsed), where_);
    each.best = std::min(each.best, elapsed / repeats);
    if (each.failed) append_item(failures_, cat(each.entry->name, ": ", reason), "; ");
  }

  gpu_stopwatch stopwatch_;
  call_site where_;
  std::string failures_;
};

GPUGUARD_DETAIL_END_INTERNAL
