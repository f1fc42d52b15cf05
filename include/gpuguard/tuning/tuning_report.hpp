#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include <gpuguard/tuning/candidate.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

struct tuned_problem {
  std::string operation;
  std::string shape;
  /// The chosen candidate's name.
  std::string plan;
  plan_origin origin = plan_origin::timed;
  /// For one run: of the chosen candidate, and of the heuristic's first.
  std::chrono::nanoseconds time{0};
  std::chrono::nanoseconds heuristic_time{0};
  /// What finding it cost this tuner: nothing, if it was cached.
  std::chrono::nanoseconds search_time{0};
  /// How often the tuner was asked for it.
  std::uint64_t uses = 0;
};

struct tuning_report {
  /// In the order first met.
  std::vector<tuned_problem> problems;
  std::uint64_t candidates_timed = 0;
  /// Answers given without timing: benchmark mode was off, a capture was under way, or memory was short.
  std::uint64_t heuristic_answers = 0;
  /// Sums over the problems, with each run once.
  std::chrono::nanoseconds time{0};
  std::chrono::nanoseconds heuristic_time{0};
  std::chrono::nanoseconds search_time{0};
};

GPUGUARD_DETAIL_END_INTERFACE
