#pragma once

// Kept for programs that include this path.

#include <gpuguard/timing/throttled_time.hpp>
