#pragma once

#include <string>
#include <vector>

#include "cli/doctor_command.hpp"

namespace command {

struct explain_options {
  std::vector<std::string> paths;
  bool json = false;
  std::string html;
  std::string perfetto;
  bool strict = false;
  bool verbose = false;
  bool source = false;
};

/// Throws `input_error`.
doctor::exit_status explain_files(const explain_options& options);

}  // namespace command
