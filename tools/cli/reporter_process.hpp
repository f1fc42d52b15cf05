#pragma once

// The reports come from a process of their own, so that nothing which goes wrong with one can touch the
// command.

#include <string>

#include "cli/result_files.hpp"
#include "cli/run_command.hpp"

namespace command {

struct arranged_run {
  const run_options& options;
  result_files& files;
  /// Through it, the command's processes hand over their recordings.
  std::string directory;
};

/// This process becomes the command, so its signals, its id and its status need no passing on. Returns only
/// with an `input_error`.
[[noreturn]] void become_reported_command(const arranged_run& run);

/// This process stays as the command's parent, which alone learns how it has ended. Returns only with an
/// `input_error`.
[[noreturn]] void supervise_reported_command(const arranged_run& run);

}  // namespace command
