#pragma once

#include <optional>
#include <string>

#include "cli/doctor_command.hpp"

namespace command {

struct status_options {
  /// Empty: the default one.
  std::string folder;
  std::string prometheus;
  bool json = false;
  bool verbose = false;
  bool watch = false;
  bool explain = false;
  /// The one to explain.
  std::optional<int> rank;
  std::optional<int> process;
};

/// Throws `input_error` if there is no state that can be read, or no running process to explain.
doctor::exit_status print_status(const status_options& options);

}  // namespace command
