#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include <gpuguard/detail/errors/raise.hpp>
#include <gpuguard/detail/text/fingerprint.hpp>
#include <gpuguard/detail/text/unicode.hpp>
#include <gpuguard/detail/tuning/limits.hpp>
#include <gpuguard/detail/tuning/problem.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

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
