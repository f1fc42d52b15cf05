// Which candidates are allowed, and timing them against each other.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/tuning.hpp>

#include <gpuguard/detail/base/errors.hpp>
#include <gpuguard/detail/base/events.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/terminal_text.hpp>
#include <gpuguard/detail/base/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline bool permits(const tuner_options& options, std::size_t workspace_bytes, bool deterministic) {
  return workspace_bytes <= options.workspace_limit_bytes && (deterministic || !options.deterministic);
}

/// They change which candidate is best, so they are part of a problem's name.
inline std::string limits_text(const tuner_options& options) {
  const bool limited = options.workspace_limit_bytes != tuner_options().workspace_limit_bytes;
  return cat(limited ? cat(", workspace ", options.workspace_limit_bytes) : "",
             options.deterministic ? ", deterministic" : "");
}

struct race_result {
  std::string winner;
  std::chrono::nanoseconds time{0};
  /// This is the time of the first candidate that ran.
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
      stdx::erase_if(field, [](const runner& each) { return each.failed; });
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

/// The application's own candidates, as a problem for the solver.
class listed_problem final : public tuning_problem {
 public:
  listed_problem(const std::vector<candidate>& all, const tuner_options& options, call_site where)
      : all_(all) {
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (all[i].name.empty() || !all[i].run)
        reject(cat("candidate ", i, " needs a name and a function to run"), where);
      for (std::size_t earlier = 0; earlier < i; ++earlier) {
        if (all[earlier].name == all[i].name)
          reject(cat("two candidates are named '", printable(all[i].name), "'"), where);
      }
      if (permits(options, all[i].workspace_bytes, all[i].deterministic)) permitted_.push_back(i);
    }
    if (permitted_.empty())
      reject(cat("none of ", counted(all.size(), "candidate"), " is permitted", limits_text(options)), where);
  }

  /// A choice made among other candidates is stale.
  [[nodiscard]] std::string version() const {
    std::string names;
    for (const std::size_t i : permitted_) names += all_[i].name + '\n';
    return "candidates " + fingerprint(names);
  }

  bool adopt(const std::string& name) override {
    const auto found = std::find_if(permitted_.begin(), permitted_.end(),
                                    [&](std::size_t i) { return all_[i].name == name; });
    if (found != permitted_.end()) chosen = *found;
    return found != permitted_.end();
  }

  void adopt_heuristic() override { chosen = permitted_.front(); }

  void search(const race_function& race) override {
    std::vector<candidate> field;
    field.reserve(permitted_.size());
    for (const std::size_t i : permitted_) field.push_back(all_[i]);
    race(field, true);
  }

  std::size_t chosen = 0;

 private:
  const std::vector<candidate>& all_;
  std::vector<std::size_t> permitted_;
};

GPUGUARD_DETAIL_END_INTERNAL
