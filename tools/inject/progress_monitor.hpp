#pragma once

#include <memory>

#include "inject/service.hpp"

namespace inject {

/// It follows this process's launches, and keeps its state files.
std::unique_ptr<service> make_progress_monitor();

}  // namespace inject
