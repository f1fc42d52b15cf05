#pragma once

#include <string>

#include "cli/doctor_command.hpp"

namespace command {

struct status_options {
  /// Empty: the default one.
  std::string folder;
  bool json = false;
};

/// Throws `input_error` if there is no state that can be read.
doctor::exit_status print_status(const status_options& options);

}  // namespace command
