// The work behind a `tuner`.

#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include <gpuguard/tuning.hpp>

#include <gpuguard/detail/base/benchmark_mode.hpp>
#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/process_state.hpp>
#include <gpuguard/detail/base/terminal_text.hpp>
#include <gpuguard/detail/tuning/cache.hpp>
#include <gpuguard/detail/tuning/candidates.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// What one tuner has chosen, and what that has cost and saved. Thread-safe.
class tuning_history {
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
    balance& total = balances_[operation];
    total.spent += cost;
    if (++total.searches < many_shapes || total.spent <= total.saved) return;
    warn_once(
        "changing shapes",
        cat("shapes keep changing: '", operation, "' has been tuned for ", total.searches,
            " of them, which cost ", duration_text(total.spent), " and has saved ",
            duration_text(total.saved),
            ". Pad or bucket the inputs to a few shapes, or call gpuguard::set_benchmark_mode(false)."));
  }

  mutable std::mutex mutex_;
  tuning_report report_;
  std::map<cache_key, std::size_t> places_;
  std::map<std::string, balance> balances_;
};

/// Answers from memory, else from the cache, else by a race. While it lives, benchmark mode has a source.
class solver {
 public:
  const tuner_options options;

  explicit solver(tuner_options chosen)
      : options(std::move(chosen)),
        cache_(options.cache_path.empty() ? setting("GPUGUARD_TUNING_CACHE") : options.cache_path) {
    count_as_alive(1);
  }
  solver(const solver&) = delete;
  solver& operator=(const solver&) = delete;
  ~solver() { count_as_alive(-1); }

  [[nodiscard]] tuning_report report() const { return history_.report(); }

  plan_origin solve(const tuning_key& name, cudaStream_t stream, tuning_problem& problem, call_site where) {
    if (!shared<tuner_switch>().enabled) return fall_back(problem);
    context owner;
    require(find_context(stream, owner), where);
    const context_scope current(owner);
    gpu& own = gpu_of(owner);
    const cache_key key{name.operation, name.shape + limits_text(options),
                        cat(own.platform, name.version.empty() ? "" : ", ", name.version)};
    if (const auto known = history_.use(key); known && problem.adopt(known->plan)) return known->origin;

    const std::lock_guard lock(own.searching);
    if (const auto known = history_.use(key); known && problem.adopt(known->plan)) return known->origin;
    if (adopt_cached(key, problem)) return plan_origin::cached;
    if (capture_state_of(stream) != capture_state::none) return fall_back(problem);
    return adopt_fastest(key, problem, owner, stream, where) ? plan_origin::timed : fall_back(problem);
  }

 private:
  struct gpu {
    std::string platform = current_platform();
    /// Two races at once would spoil each other's times. Recursive, as a candidate may ask the tuner about a
    /// part of its work.
    std::recursive_mutex searching;
  };

  void count_as_alive(int change) const {
    auto& all = shared<tuner_switch>();
    all.alive += change;
    if (options.deterministic) all.deterministic += change;
  }

  plan_origin fall_back(tuning_problem& problem) {
    problem.adopt_heuristic();
    history_.count_heuristic_answer();
    return plan_origin::heuristic;
  }

  bool adopt_cached(const cache_key& key, tuning_problem& problem) {
    const std::optional<race_result> cached = cache_.find(key);
    if (!cached) return false;
    if (!problem.adopt(cached->winner)) {
      cache_.note_unusable(key, *cached);
      return false;
    }
    history_.add(key, *cached, plan_origin::cached);
    return true;
  }

  bool adopt_fastest(const cache_key& key, tuning_problem& problem, const context& owner, cudaStream_t stream,
                     call_site where) {
    const auto began = std::chrono::steady_clock::now();
    const capture_safe_scope capture_safe;
    std::optional<race_result> result;
    std::size_t timed = 0;
    bool worth_keeping = false;
    problem.search([&](const std::vector<candidate>& candidates, bool whole) {
      worth_keeping = whole;
      result = race(owner, stream, where).run(candidates, key.operation);
      timed = candidates.size();
    });
    if (!result || !problem.adopt(result->winner)) {
      warn_once("tuning memory",
                cat("the GPU has too little free memory to tune '", key.operation,
                    "', so the heuristic's choice is used; tune before the large allocations"));
      return false;
    }
    history_.add(key, *result, plan_origin::timed, std::chrono::steady_clock::now() - began, timed);
    if (worth_keeping) {
      cache_.add(key, *result);
    } else {
      warn_once("tuning workspace",
                cat("the GPU has too little free memory to try every plan for '", key.operation,
                    "', so the choice is not cached; set tuner_options::workspace_limit_bytes"));
    }
    return true;
  }

  /// `owner` must be current.
  gpu& gpu_of(const context& owner) {
    const std::lock_guard lock(gpus_mutex_);
    return gpus_[owner.id];
  }

  tuning_history history_;
  std::mutex gpus_mutex_;
  std::map<driver_api::id, gpu> gpus_;
  cache_file cache_;
};

GPUGUARD_DETAIL_END_INTERNAL
