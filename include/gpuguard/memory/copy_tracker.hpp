#pragma once

// Kept for programs that include this path.

#include <gpuguard/core/error.hpp>
#include <gpuguard/memory/gpu_access.hpp>
