#pragma once

#include <functional>
#include <string>
#include <vector>

#include <gpuguard/tuning/candidate.hpp>
#include <gpuguard/tuning/tuner_options.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

/// What a `tuner` reads of its solver.
struct solver_handle {
  tuner_options options;
};

/// Something to be tuned. It keeps the answer.
class tuning_problem {
 public:
  /// Times the candidates, which have the heuristic's first in front. `whole` is false if memory was too
  /// short for some.
  using race_function = std::function<void(const std::vector<candidate>& candidates, bool whole)>;

  virtual ~tuning_problem() = default;

  /// Takes that candidate, if it can be used.
  virtual bool adopt(const std::string& name) = 0;
  /// Takes the heuristic's first, without running anything.
  virtual void adopt_heuristic() = 0;
  /// Calls `race`, unless memory is too short for every candidate.
  virtual void search(const race_function& race) = 0;
};

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
