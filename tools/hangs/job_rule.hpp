#pragma once

// Judges the processes of a job together. It reads nothing but its arguments.

#include <vector>

#include <gpuguard/preflight.hpp>
#include <gpuguard/watch.hpp>
#include <gpuguard/detail/watch/progress_rules.hpp>

#include "hangs/saved_state.hpp"

namespace hangs {

/// One finding for each state, in their order.
std::vector<gpuguard::finding> judge_processes(const std::vector<observed_state>& states);

/// Worst first. Ranks that wait for the same thing share one finding.
gpuguard::report as_report(const std::vector<observed_state>& states,
                           std::vector<gpuguard::finding> findings);

inline bool is_alive(const observed_state& state) {
  return state.life == life::running || state.life == life::suspended;
}

/// Whether it has ended without a chance to say so.
inline bool has_vanished(const observed_state& state) {
  return (state.life == life::gone || state.life == life::unheard) && !state.exit_status;
}

}  // namespace hangs
