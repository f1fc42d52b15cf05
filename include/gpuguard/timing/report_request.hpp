#pragma once

// Kept for programs that include this path.

#include <gpuguard/timing/timing_format.hpp>
