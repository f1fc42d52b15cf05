#pragma once

#include <string>
#include <vector>

#include <gpuguard/detail/base/files.hpp>

namespace command {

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

}  // namespace command
