#include "binaries.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include <gpuguard/detail/elf/archive_format.hpp>
#include <gpuguard/detail/facts/nvidia_libraries.hpp>

#include "input_error.hpp"
#include "progress.hpp"

namespace doctor {
namespace {

namespace detail = gpuguard::detail;

/// A bare fat binary in a package is one of several that its owner chooses from, so it counts only when
/// named.
bool is_program_or_library(const std::string& path) {
  const detail::file_descriptor file = detail::open_for_reading(path);
  const auto bytes = detail::byte_range::of(file);
  return bytes ? detail::has_elf_magic(*bytes) || detail::has_archive_magic(*bytes)
               : detail::contains(detail::file_name(path), ".so");
}

class collector {
 public:
  void add_named(const std::string& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) {
      throw input_error(detail::cat("cannot read ", path, ": ", std::strerror(errno)));
    }
    if (!is_new(status)) return;
    const std::string problem = S_ISDIR(status.st_mode) ? list(path) : read(path, true);
    if (!problem.empty()) throw input_error(detail::cat("cannot read ", path, ": ", problem));
  }

  std::vector<binary> finish() {
    // Real paths first, so that a file is reported under its own name and not a link's.
    while (!entries_.empty() || !links_.empty()) {
      std::vector<std::string>& from = entries_.empty() ? links_ : entries_;
      const std::string path = std::move(from.back());
      from.pop_back();
      add_found(path);
    }
    std::sort(binaries_.begin(), binaries_.end(),
              [](const binary& a, const binary& b) { return a.module.path < b.module.path; });
    return std::move(binaries_);
  }

 private:
  bool is_new(const struct stat& status) { return seen_.emplace(status.st_dev, status.st_ino).second; }

  void add_found(const std::string& path) {
    ++files_read_;
    if (progress_.is_due())
      progress_.show(
          detail::cat("scanning: ", files_read_, " files, now ", detail::file_name(path).substr(0, 36)));
    struct stat status {};
    std::string problem;
    if (::stat(path.c_str(), &status) != 0) {
      // Dangling and looping links are common, and matter only where a library should be.
      if (detail::contains(detail::file_name(path), ".so")) problem = std::strerror(errno);
    } else if (S_ISDIR(status.st_mode)) {
      if (is_new(status)) problem = list(path);
    } else if (S_ISREG(status.st_mode) && is_new(status) && is_program_or_library(path)) {
      read(path, false);
    }
    if (problem.empty()) return;
    gpuguard::module_snapshot& unread = binaries_.emplace_back().module;
    unread.path = path;
    unread.error = problem;
  }

  /// This and `read` return the problem, if any.
  std::string list(const std::string& directory) {
    std::error_code failure;
    for (std::filesystem::directory_iterator entry(directory, failure), end; !failure && entry != end;
         entry.increment(failure)) {
      std::error_code ignored;
      (entry->is_symlink(ignored) ? links_ : entries_).push_back(entry->path());
    }
    return failure ? failure.message() : "";
  }

  std::string read(const std::string& path, bool named) {
    binary file;
    file.module.path = path;
    if (named || !detail::is_nvidia_library(path)) file = {detail::scan_file(path)};
    file.named = named;
    std::string problem = file.module.error;
    if (file.recognised) binaries_.push_back(std::move(file));
    return problem;
  }

  std::vector<binary> binaries_;
  std::vector<std::string> entries_;
  std::vector<std::string> links_;
  std::set<std::pair<dev_t, ino_t>> seen_;
  progress progress_;
  std::size_t files_read_ = 0;
};

}  // namespace

std::vector<binary> read_binaries(const std::vector<std::string>& paths) {
  collector files;
  for (const std::string& path : paths) files.add_named(path);
  return files.finish();
}

}  // namespace doctor
