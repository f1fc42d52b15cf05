#pragma once

#include <gpuguard/recording.hpp>

#include "pulse/saved_pulse.hpp"

namespace command {

/// Asks that process's `gpuguard run` for a new window, and waits for it. Throws `input_error` if none comes.
gpuguard::recording ask_for_window(const pulse::observed_pulse& process);

}  // namespace command
