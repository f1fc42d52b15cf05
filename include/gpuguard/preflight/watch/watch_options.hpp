#pragma once

// Kept for programs that include this path.

#include <gpuguard/watch/watch_options.hpp>
