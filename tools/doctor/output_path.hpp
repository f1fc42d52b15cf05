#pragma once

// What the path of an output stands for.

#include <sys/stat.h>
#include <unistd.h>

#include <string>

#include <gpuguard/detail/base/files.hpp>

namespace doctor {

/// "-" is standard output.
inline std::string output_option(const std::string& path) { return path == "-" ? "/dev/stdout" : path; }

/// By any of its names.
inline bool is_open_as(int descriptor, const std::string& path) {
  struct stat named {};
  struct stat open {};
  return ::stat(path.c_str(), &named) == 0 && ::fstat(descriptor, &open) == 0 &&
         named.st_dev == open.st_dev && named.st_ino == open.st_ino;
}

inline bool is_standard_output(const std::string& path) { return is_open_as(STDOUT_FILENO, path); }

/// Whether saving to `path` would destroy what a file holds.
inline bool would_overwrite(const std::string& path) {
  struct stat file {};
  return ::stat(path.c_str(), &file) == 0 && file.st_size > 0 && !gpuguard::detail::is_written_in_place(path);
}

}  // namespace doctor
