#pragma once

#include <gpuguard/recording.hpp>

namespace reporting {

/// Whether a recording holds enough of the program's main loop, so that more would not change the verdict.
bool has_main_loop(const gpuguard::recording& run);

}  // namespace reporting
