#pragma once

// Which process a state belongs to, and what has become of that process.

#include <string>

#include "hangs/saved_state.hpp"
#include "pulse/saved_pulse.hpp"

namespace hangs {

/// `run` names the job. The process is taken for no rank.
process_identity identify_this_process(const std::string& run);

observed_state observe(saved_state state, wall_time now = wall_clock_now());
pulse::observed_pulse observe(pulse::saved_pulse state, std::string path);

}  // namespace hangs
