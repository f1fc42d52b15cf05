#pragma once

#include <string>
#include <vector>

#include <gpuguard/detail/binaries/module_scan.hpp>

namespace doctor {

struct binary : gpuguard::detail::scanned_file {
  /// Given on the command line, not found in a directory.
  bool named = false;
};

/// Reads each file once, however many links lead to it. A named path that cannot be read throws
/// `input_error`; one found in a directory carries its error into the report.
std::vector<binary> read_binaries(const std::vector<std::string>& paths);

}  // namespace doctor
