#pragma once

#include <chrono>
#include <string>
#include <vector>

#include <gpuguard/preflight.hpp>

#include "cli/doctor_command.hpp"
#include "common/run_protocol.hpp"

namespace command {

struct run_options {
  std::vector<std::string> command;
  common::schedule times;
  /// File names, which may have %r and %p in them.
  std::string json;
  std::string save;
  std::string html;
  gpuguard::requirements needs;
  bool verbose = false;
  bool source = false;
  /// 0: hangs are not looked for.
  std::chrono::milliseconds hang_after{0};
  bool kill = false;
  /// The folder for state files.
  std::string state;
  std::string prometheus;
  std::chrono::steady_clock::time_point began = std::chrono::steady_clock::now();
};

/// Returns, or throws `input_error`, only if the command was not started.
doctor::exit_status run(const run_options& options);

}  // namespace command
