#pragma once

#include <optional>
#include <string>

#include "cli/doctor_command.hpp"

namespace command {

struct compare_options {
  std::string before;
  std::string after;
  /// It is kept as it was typed, such as "5%".
  std::optional<std::string> max_regression;
  bool json = false;
  std::string html;
  bool verbose = false;
};

/// Throws `input_error`.
doctor::exit_status compare_files(const compare_options& options);

}  // namespace command
