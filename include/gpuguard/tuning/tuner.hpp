#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/core/stream_ref.hpp>
#include <gpuguard/detail/tuning/solver.hpp>

namespace gpuguard { inline namespace v1 {

struct tuned_choice {
  /// The place in the list of candidates.
  std::size_t index = 0;
  plan_origin origin = plan_origin::heuristic;
};

namespace detail {

/// The application's own candidates, as a problem for the solver.
class listed_problem {
 public:
  GPUGUARD_DETAIL_RAISES listed_problem(const std::vector<candidate>& all, const tuner_options& options,
                                        source_location where)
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

  bool adopt(const std::string& name) {
    const auto found = std::find_if(permitted_.begin(), permitted_.end(),
                                    [&](std::size_t i) { return all_[i].name == name; });
    if (found != permitted_.end()) chosen = *found;
    return found != permitted_.end();
  }

  void adopt_heuristic() { chosen = permitted_.front(); }

  template <class Race>
  GPUGUARD_DETAIL_RAISES void search(Race&& race) const {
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

}  // namespace detail

/// Benchmark mode: it times the ways to do a piece of work, and remembers the fastest. While it lives it is a
/// source for the `benchmark_mode` check, and `set_benchmark_mode` switches it. Making one starts no CUDA.
/// Thread-safe, but a candidate must not wait for another thread that tunes on the same GPU.
class tuner {
 public:
  explicit tuner(tuner_options options = {}) : solver_(std::move(options)) { count_as_alive(1); }
  tuner(const tuner&) = delete;
  tuner& operator=(const tuner&) = delete;
  ~tuner() { count_as_alive(-1); }

  /// Picks among `candidates`, which come in the heuristic's order and run on `stream`. The first time that
  /// it meets a key it runs them and waits for the stream. Throws `error` if none is permitted, none runs, or
  /// CUDA fails.
  GPUGUARD_DETAIL_RAISES tuned_choice choose(tuning_key key, const std::vector<candidate>& candidates,
                                             stream_ref stream = {},
                                             source_location where = source_location::current()) {
    detail::listed_problem problem(candidates, options(), where);
    detail::append_item(key.version, problem.version());
    const plan_origin origin = solver_.solve(key, stream.get(), problem, where);
    return {problem.chosen, origin};
  }

  [[nodiscard]] const tuner_options& options() const noexcept { return solver_.options(); }
  [[nodiscard]] tuning_report report() const { return solver_.report(); }

  /// For gpuguard's own use.
  friend detail::solver& solver_of(tuner& owner) noexcept { return owner.solver_; }

 private:
  void count_as_alive(int change) const {
    auto& all = detail::shared<detail::tuner_switch>();
    all.alive += change;
    if (options().deterministic) all.deterministic += change;
  }

  detail::solver solver_;
};

}}  // namespace gpuguard::v1
