// The files that options name for output.

#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <string>
#include <vector>

#include <gpuguard/detail/base/files.hpp>

namespace common {

/// A file that an option names.
struct output_file {
  const char* flag;
  /// Empty if the option was not given.
  std::string path;
  gpuguard::detail::file_marks marks;
};

/// Whether the name has %r or %p in it.
bool is_one_for_each(const std::string& pattern);

/// Throws `input_error` if one could not be written, is not ours to replace, or is named twice.
void require_usable(const std::vector<output_file>& files);

/// Replaces the file in one step. Throws `gpuguard::error`.
void save(const std::string& path, const std::string& content);

/// Throws `input_error` if not all of it is written.
void print(const std::string& text);

/// "-" is standard output.
inline std::string output_option(const std::string& path) { return path == "-" ? "/dev/stdout" : path; }

/// `path` may be any of the file's names.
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

}  // namespace common
