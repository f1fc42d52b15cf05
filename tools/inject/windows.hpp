#pragma once

#include <memory>

#include "inject/service.hpp"

namespace inject {

/// It records this process on the schedule that `gpuguard run` has set, and hands it each recording.
std::unique_ptr<service> make_window_recorder();

}  // namespace inject
