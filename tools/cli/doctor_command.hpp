#pragma once

#include <string>

#include <gpuguard/detail/base/config.hpp>

namespace doctor {

enum exit_status { nothing_failed = 0, check_failed = 1, bad_input = 2 };

inline std::string version() {
  return std::to_string(GPUGUARD_VERSION_MAJOR) + "." + std::to_string(GPUGUARD_VERSION_MINOR) + "." +
         std::to_string(GPUGUARD_VERSION_PATCH);
}

/// All of `gpuguard-doctor` and `gpuguard doctor`. `name` is what its messages call it.
int command(const char* name, int argc, char** argv);

/// Unwinding would abort the process, as a JSON value needs memory to be destroyed.
void end_when_out_of_memory();

}  // namespace doctor
