#pragma once

// Kept for programs that include this path.

#include <gpuguard/core/error.hpp>
#include <gpuguard/memory/copy_threads.hpp>
