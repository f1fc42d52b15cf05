#pragma once

#include <unistd.h>

#include <map>
#include <string>
#include <string_view>

#include <gpuguard/detail/facts/cuda_variables.hpp>
#include <gpuguard/detail/text/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// By name and not by prefix: snapshots get attached to bug reports, and NVIDIA_API_KEY must stay out.
inline std::map<std::string, std::string> probe_environment() {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('='));
    if (name.size() < text.size() && !intended_cuda_variable(name).empty()) {
      variables.emplace(name, text.substr(name.size() + 1));
    }
  }
  return variables;
}

GPUGUARD_DETAIL_END_INTERNAL
