#pragma once

#include <memory>

#include "inject/service.hpp"

namespace inject {

/// It records this process on the schedule that `gpuguard run` has set and when it asks, and hands it each
/// recording, the memory and the pulse.
std::unique_ptr<service> make_window_recorder();

}  // namespace inject
