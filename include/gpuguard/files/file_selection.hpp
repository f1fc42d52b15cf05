#pragma once

#include <functional>
#include <string>
#include <vector>

#include <gpuguard/host/compute_capability.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Binaries to judge without running them.
struct file_selection {
  /// Programs, libraries, object files, fat binaries and directories. They are read, never loaded.
  std::vector<std::string> paths = {};
  /// Judge the files against these alone, which needs no GPU. Empty: against this host and its GPUs.
  std::vector<compute_capability> targets = {};
  /// Called for each entry of a directory, before it is read.
  std::function<void(const std::string& path)> progress = {};
};

GPUGUARD_DETAIL_END_INTERFACE
