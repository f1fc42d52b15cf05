#pragma once

#include <sys/stat.h>

// Values as people type and paste them. Each function throws `input_error`.

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include <gpuguard/detail/system/files.hpp>
#include <gpuguard/host/compute_capability.hpp>

namespace doctor {

std::chrono::milliseconds time_option(const std::string& flag, const std::string& text);

std::uint64_t size_option(const std::string& flag, const std::string& text);

/// Each text is a list of compute capabilities, or names a GPU.
std::vector<gpuguard::compute_capability> target_option(const std::vector<std::string>& texts);

/// "-" is standard output.
inline std::string output_option(const std::string& path) { return path == "-" ? "/dev/stdout" : path; }

/// Whether saving to `path` would destroy what a file holds.
inline bool would_overwrite(const std::string& path) {
  struct stat file {};
  return ::stat(path.c_str(), &file) == 0 && file.st_size > 0 && !gpuguard::detail::is_written_in_place(path);
}

/// By any of its names.
bool is_standard_output(const std::string& path);

}  // namespace doctor
