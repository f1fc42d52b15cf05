#pragma once

// Kept for programs that include this path.

#include <gpuguard/core/error.hpp>
#include <gpuguard/memory/copy_threads.hpp>
#include <gpuguard/memory/gpu_access.hpp>
#include <gpuguard/memory/pinned_flags.hpp>
#include <gpuguard/memory/pinned_statistics.hpp>
