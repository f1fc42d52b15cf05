#pragma once

#include <array>
#include <string>

#include <gpuguard/detail/driver/context.hpp>
#include <gpuguard/detail/system/kernel_module.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The current context's GPU model and driver, in words. Cards of one name can differ in their processors.
inline std::string current_platform() {
  const driver_api& api = driver();
  int device = 0;
  int processors = 0;
  int version = 0;
  std::array<char, 256> name{};
  api.context_device(&device);
  api.device_name(name.data(), static_cast<int>(name.size()) - 1, device);
  api.device_attribute(&processors, cu::attribute_processors, device);
  api.version(&version);
  const std::string module = kernel_module_version();
  return cat(name.data(), ", ", processors, " SMs, driver ", module, module.empty() ? "" : " ", "for CUDA ",
             cuda_version_text(version));
}

GPUGUARD_DETAIL_END_INTERNAL
