#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include <gpuguard/detail/process/warnings.hpp>
#include <gpuguard/detail/text/table.hpp>
#include <gpuguard/detail/tuning/cache_format.hpp>
#include <gpuguard/tuning/tuning_report.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// What one tuner has chosen, and what that has cost and saved. Thread-safe.
class tuning_ledger {
 public:
  /// No network has this many sizes for one operation, unless its inputs vary.
  static constexpr std::size_t many_shapes = 32;

  struct choice {
    std::string plan;
    plan_origin origin;
  };

  [[nodiscard]] std::optional<choice> use(const cache_key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = places_.find(key);
    if (found == places_.end()) return std::nullopt;
    tuned_problem& problem = report_.problems[found->second];
    count_use(problem);
    return choice{problem.plan, problem.origin};
  }

  void add(const cache_key& key, const race_result& plan, plan_origin origin,
           std::chrono::nanoseconds search_time = {}, std::size_t candidates_timed = 0) {
    const std::lock_guard lock(mutex_);
    const auto [place, is_new] = places_.try_emplace(key, report_.problems.size());
    tuned_problem& problem = is_new ? report_.problems.emplace_back() : report_.problems[place->second];
    problem = {key.operation,
               key.shape,
               plan.winner,
               origin,
               plan.time,
               plan.heuristic_time,
               problem.search_time + search_time,
               problem.uses};
    count_use(problem);
    report_.candidates_timed += candidates_timed;
    if (origin == plan_origin::timed) count_search(key.operation, search_time);
  }

  void count_heuristic_answer() {
    const std::lock_guard lock(mutex_);
    ++report_.heuristic_answers;
  }

  [[nodiscard]] tuning_report report() const {
    const std::lock_guard lock(mutex_);
    tuning_report summed = report_;
    for (const tuned_problem& each : summed.problems) {
      summed.time += each.time;
      summed.heuristic_time += each.heuristic_time;
      summed.search_time += each.search_time;
    }
    return summed;
  }

 private:
  struct balance {
    std::size_t searches = 0;
    std::chrono::nanoseconds spent{0};
    std::chrono::nanoseconds saved{0};
  };

  void count_use(tuned_problem& problem) {
    ++problem.uses;
    balances_[problem.operation].saved += problem.heuristic_time - problem.time;
  }

  void count_search(const std::string& operation, std::chrono::nanoseconds cost) {
    balance& books = balances_[operation];
    books.spent += cost;
    if (++books.searches < many_shapes || books.spent <= books.saved) return;
    warn_once(
        "changing shapes",
        cat("shapes keep changing: '", operation, "' has been tuned for ", books.searches,
            " of them, which cost ", duration_text(books.spent), " and has saved ",
            duration_text(books.saved),
            ". Pad or bucket the inputs to a few shapes, or call gpuguard::set_benchmark_mode(false)."));
  }

  mutable std::mutex mutex_;
  tuning_report report_;
  std::map<cache_key, std::size_t> places_;
  std::map<std::string, balance> balances_;
};

GPUGUARD_DETAIL_END_INTERNAL
