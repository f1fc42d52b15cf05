#pragma once

#include <gpuguard/detail/config.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_RELEASE {

/// What GPU work does to host memory.
enum class gpu_access { reads, writes };

}}  // namespace gpuguard::GPUGUARD_DETAIL_RELEASE
