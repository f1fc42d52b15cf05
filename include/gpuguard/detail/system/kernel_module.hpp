#pragma once

#include <string>

#include <gpuguard/detail/system/files.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// "580.65.06", or empty where the kernel module is not loaded.
inline std::string kernel_module_version() {
  const std::string banner = read_system_file("/proc/driver/nvidia/version");
  for (const std::string& word : split(banner.substr(0, banner.find('\n')), " ")) {
    if (contains(word, ".") && word.find_first_not_of("0123456789.") == std::string::npos) return word;
  }
  return "";
}

GPUGUARD_DETAIL_END_INTERNAL
