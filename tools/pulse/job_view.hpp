// The pulses of a job's processes, seen together. It reads nothing but its arguments.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include <gpuguard/preflight.hpp>

#include "pulse/saved_pulse.hpp"

namespace pulse {

/// Those of the jobs that are running, or else of the latest, in the order of their ranks.
std::vector<observed_pulse> current_pulses(std::vector<observed_pulse> all);

/// Their own warnings, each once, and a `straggler` for each job that waits for one rank.
std::vector<gpuguard::finding> judge_pulses(const std::vector<observed_pulse>& pulses);

inline constexpr const char* straggler_check = "straggler";

/// A row for each. Unless it is `verbose`, many that do the same share one, but for the ranks in `apart`.
std::string pulses_table(const std::vector<observed_pulse>& pulses, const std::vector<int>& apart,
                         bool verbose);

/// An array.
std::string pulses_json(const std::vector<observed_pulse>& pulses);

/// "rank 3, process 4711 on gpu7".
std::string name_of(const hangs::process_identity& process);

}  // namespace pulse
