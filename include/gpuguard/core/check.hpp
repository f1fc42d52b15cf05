#pragma once

#include <gpuguard/detail/driver/check_status.hpp>

/// Throws `gpuguard::error`, with the call and its position, unless a CUDA runtime, CUDA driver, cuDNN or
/// NVML call succeeds.
#define GPUGUARD_CHECK(...) \
  ::gpuguard::detail::check((__VA_ARGS__), #__VA_ARGS__, ::gpuguard::detail::call_site({__FILE__, __LINE__}))
