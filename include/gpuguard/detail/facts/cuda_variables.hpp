#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/text/spelling.hpp>
#include <gpuguard/detail/text/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The variables that CUDA, cuDNN and NVIDIA's container runtime obey.
inline std::vector<std::string> cuda_variable_names() {
  return split(
      "CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER CUDA_LAUNCH_BLOCKING CUDA_MODULE_LOADING "
      "CUDA_MODULE_DATA_LOADING "
      "CUDA_FORCE_PTX_JIT CUDA_FORCE_JIT CUDA_DISABLE_PTX_JIT CUDA_DISABLE_JIT CUDA_CACHE_DISABLE "
      "CUDA_CACHE_PATH "
      "CUDA_CACHE_MAXSIZE CUDA_DEVICE_MAX_CONNECTIONS CUDA_DEVICE_MAX_COPY_CONNECTIONS "
      "CUDA_MANAGED_FORCE_DEVICE_ALLOC "
      "CUDA_AUTO_BOOST CUDA_MPS_ACTIVE_THREAD_PERCENTAGE CUDA_MPS_PIPE_DIRECTORY CUDNN_LIB_CONFIG "
      "NVIDIA_VISIBLE_DEVICES NVIDIA_DRIVER_CAPABILITIES NVIDIA_TF32_OVERRIDE",
      " ");
}

/// The variable that `name` is, or is a misspelling of; empty if neither.
__attribute__((cold)) inline std::string intended_cuda_variable(std::string_view name) {
  static const auto* const known = new std::vector<std::string>(cuda_variable_names());
  if (holds(*known, name)) return std::string(name);
  // Scripts keep copies under names like _CUDA_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES_0.
  if (name.empty() || name.front() == '_' || (name.back() >= '0' && name.back() <= '9')) return "";

  const std::string lowered = lower_case(name);
  std::string closest;
  int least = 3;
  for (const std::string& candidate : *known) {
    const std::string wanted = lower_case(candidate);
    const int distance = typing_distance(lowered, wanted);
    // Two slips in the first word make another vendor's variable, such as MUSA_VISIBLE_DEVICES.
    const bool same_family = lowered.compare(0, 3, wanted, 0, 3) == 0;
    if (distance < least && (distance <= 1 || same_family)) {
      least = distance;
      closest = candidate;
    }
  }
  return closest;
}

GPUGUARD_DETAIL_END_INTERNAL
