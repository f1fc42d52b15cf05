#include "common/output_file.hpp"

#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/text.hpp>

#include "common/input.hpp"

namespace common {
namespace {

using gpuguard::detail::cat;
using gpuguard::detail::contains;

void require_ours(const output_file& file) {
  const std::string& path = file.path;
  if (path.empty()) return;
  const std::string directory = gpuguard::detail::directory_of(path);
  std::error_code ignored;
  const bool needs_directory = !gpuguard::detail::is_written_in_place(path) && !is_one_for_each(directory);
  if (std::filesystem::is_directory(path, ignored) ||
      (needs_directory && ::access(directory.c_str(), W_OK) != 0)) {
    throw input_error(cat("cannot write ", path, ": give ", file.flag,
                          " a file in a directory that exists and can be written to"));
  }
  if (gpuguard::detail::holds_other_data(path, file.marks))
    throw input_error(
        cat("will not overwrite ", path, ", which ", file.flag, " did not write: give it another name"));
  if (!gpuguard::detail::is_written_in_place(path) &&
      (is_open_as(STDOUT_FILENO, path) || is_open_as(STDERR_FILENO, path)))
    throw input_error(cat("will not replace ", path, ", to which output is redirected: give ", file.flag,
                          " another name, or - for standard output"));
}

bool is_same_file(const std::string& one, const std::string& other) {
  const auto resolved = [](const std::string& path) {
    std::error_code failure;
    const std::filesystem::path whole =
        std::filesystem::weakly_canonical(std::filesystem::absolute(path, failure), failure);
    return failure ? path : whole.string();
  };
  return resolved(one) == resolved(other);
}

}  // namespace

bool is_one_for_each(const std::string& pattern) {
  return contains(pattern, "%r") || contains(pattern, "%p");
}

void require_usable(const std::vector<output_file>& files) {
  for (auto file = files.begin(); file != files.end(); ++file) {
    require_ours(*file);
    for (auto earlier = files.begin(); earlier != file; ++earlier) {
      if (!file->path.empty() && !earlier->path.empty() && is_same_file(file->path, earlier->path))
        throw input_error(cat(earlier->flag, " and ", file->flag, " name the same file"));
    }
  }
}

void save(const std::string& path, const std::string& content) {
  gpuguard::detail::save_text(path, content, gpuguard::detail::call_site());
}

void print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    throw input_error("cannot write to standard output");
}

}  // namespace common
