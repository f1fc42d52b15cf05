#pragma once

#include <string>

#include <gpuguard/core/version.hpp>

namespace doctor {

enum exit_status { nothing_failed = 0, check_failed = 1, bad_input = 2 };

inline std::string version() {
  return std::to_string(GPUGUARD_VERSION_MAJOR) + "." + std::to_string(GPUGUARD_VERSION_MINOR) + "." +
         std::to_string(GPUGUARD_VERSION_PATCH);
}

/// All of `gpuguard-doctor` and `gpuguard doctor`. `name` is what its messages call it.
int command(const char* name, int argc, char** argv);

}  // namespace doctor
