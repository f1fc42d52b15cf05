#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include <gpuguard/detail/process/benchmark_switches.hpp>
#include <gpuguard/detail/process/settings.hpp>
#include <gpuguard/detail/tuning/cache_file.hpp>
#include <gpuguard/detail/tuning/ledger.hpp>
#include <gpuguard/detail/tuning/limits.hpp>
#include <gpuguard/detail/tuning/platform.hpp>
#include <gpuguard/detail/tuning/problem.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Answers from memory, else from the cache, else by a race. While it lives, benchmark mode has a source.
class solver : public solver_handle {
 public:
  explicit solver(tuner_options chosen)
      : solver_handle{std::move(chosen)},
        cache_(options.cache_path.empty() ? setting("GPUGUARD_TUNING_CACHE") : options.cache_path) {
    count_as_alive(1);
  }
  solver(const solver&) = delete;
  solver& operator=(const solver&) = delete;
  ~solver() { count_as_alive(-1); }

  [[nodiscard]] tuning_report report() const { return ledger_.report(); }

  plan_origin solve(const tuning_key& name, cudaStream_t stream, tuning_problem& problem, call_site where) {
    if (!shared<tuner_switch>().enabled) return fall_back(problem);
    context owner;
    require(find_context(stream, owner), where);
    const context_scope current(owner);
    gpu& own = gpu_of(owner);
    const cache_key key{name.operation, name.shape + limits_text(options),
                        cat(own.platform, name.version.empty() ? "" : ", ", name.version)};
    if (const auto known = ledger_.use(key); known && problem.adopt(known->plan)) return known->origin;

    const std::lock_guard lock(own.searching);
    if (const auto known = ledger_.use(key); known && problem.adopt(known->plan)) return known->origin;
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
    ledger_.count_heuristic_answer();
    return plan_origin::heuristic;
  }

  bool adopt_cached(const cache_key& key, tuning_problem& problem) {
    const std::optional<race_result> cached = cache_.find(key);
    if (!cached) return false;
    if (!problem.adopt(cached->winner)) {
      cache_.note_unusable(key, *cached);
      return false;
    }
    ledger_.add(key, *cached, plan_origin::cached);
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
    ledger_.add(key, *result, plan_origin::timed, std::chrono::steady_clock::now() - began, timed);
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

  tuning_ledger ledger_;
  std::mutex gpus_mutex_;
  std::map<driver_api::id, gpu> gpus_;
  cache_file cache_;
};

GPUGUARD_DETAIL_END_INTERNAL
