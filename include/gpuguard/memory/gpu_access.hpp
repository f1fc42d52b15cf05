#pragma once

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// What GPU work does to host memory.
enum class gpu_access { reads, writes };

GPUGUARD_DETAIL_END_INTERFACE
