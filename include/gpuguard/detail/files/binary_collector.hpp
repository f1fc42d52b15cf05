#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gpuguard/detail/binaries/module_scan.hpp>
#include <gpuguard/detail/errors/raise.hpp>
#include <gpuguard/detail/facts/nvidia_libraries.hpp>
#include <gpuguard/detail/files/python_packages.hpp>
#include <gpuguard/detail/sorting.hpp>
#include <gpuguard/files/file_selection.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct binary : scanned_file {
  /// Given by its own path, not found in a directory.
  bool named = false;
};

/// A bare fat binary in a package is one of several that its owner chooses from, so it counts only when
/// named.
inline bool is_program_or_library(const std::string& path) {
  const file_descriptor file = open_for_reading(path);
  const auto bytes = byte_range::of(file);
  return bytes ? has_elf_magic(*bytes) || has_archive_magic(*bytes) : contains(file_name(path), ".so");
}

/// What is wrong with a library that a full disk or a checkout has ruined. Other text is no fault: linker
/// scripts are named .so too.
inline std::string ruin_of(const std::string& path) {
  if (!is_named_like_a_library(path)) return "";
  const file_descriptor file = open_for_reading(path);
  const std::string start = byte_range::of(file).value_or(byte_range("")).read_up_to(0, 64);
  if (start.empty()) return "it is empty";
  if (start.find_first_not_of('\0') == std::string::npos) return "it is filled with zeros";
  return starts_with(start, "version https://git-lfs") ? "it is a Git LFS pointer: run `git lfs pull`" : "";
}

/// Reads each file once, however many links lead to it.
class binary_collector {
 public:
  binary_collector(const file_selection& files, call_site where) : files_(files), where_(where) {}

  std::vector<binary> collect() {
    for (const std::string& path : files_.paths) add_named(path);
    // Real paths first, so that a file is reported under its own name and not a link's.
    while (!entries_.empty() || !links_.empty()) {
      std::vector<std::string>& from = entries_.empty() ? links_ : entries_;
      const std::string path = std::move(from.back());
      from.pop_back();
      add_found(path);
    }
    sort_stably(binaries_, [](const binary& a, const binary& b) { return a.module.path < b.module.path; });
    return std::move(binaries_);
  }

 private:
  bool is_new(const struct stat& status) { return seen_.emplace(status.st_dev, status.st_ino).second; }

  void add_named(const std::string& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) refuse(path, std::strerror(errno), errno);
    if (!is_new(status)) return;
    const std::string problem = S_ISDIR(status.st_mode) ? list(path) : read(path, true);
    if (!problem.empty()) refuse(path, problem, 0);
  }

  [[noreturn]] void refuse(const std::string& path, const std::string& problem, int code) const {
    throw_or_exit(error(cat("cannot read ", path, ": ", problem),
                        code != 0 ? error_source::host : error_source::usage, code),
                  where_);
  }

  void add_found(const std::string& path) {
    if (files_.progress) files_.progress(path);
    struct stat status {};
    std::string problem;
    if (::stat(path.c_str(), &status) != 0) {
      // Dangling and looping links are common, and matter only where a library should be.
      if (contains(file_name(path), ".so")) problem = std::strerror(errno);
    } else if (S_ISDIR(status.st_mode)) {
      if (is_new(status)) problem = list(path);
    } else if (S_ISREG(status.st_mode) && is_new(status)) {
      if (is_program_or_library(path)) {
        read(path, false);
      } else {
        problem = ruin_of(path);
      }
    }
    if (problem.empty()) return;
    module_snapshot& unread = binaries_.emplace_back().module;
    unread.path = path;
    unread.error = problem;
  }

  /// This and `read` return the problem, if any.
  std::string list(const std::string& directory) {
    const int failure = visit_directory(directory, [&](std::string_view name, bool is_link) {
      (is_link ? links_ : entries_).push_back(cat(directory, directory.back() == '/' ? "" : "/", name));
    });
    return failure != 0 ? std::strerror(failure) : "";
  }

  std::string read(const std::string& path, bool named) {
    binary file;
    file.module.path = path;
    if (named || !is_nvidia_library(path)) file = {scan_file(path)};
    file.named = named;
    std::string problem = file.module.error;
    if (file.recognised) binaries_.push_back(std::move(file));
    return problem;
  }

  const file_selection& files_;
  call_site where_;
  std::vector<binary> binaries_;
  std::vector<std::string> entries_;
  std::vector<std::string> links_;
  std::set<std::pair<dev_t, ino_t>> seen_;
};

GPUGUARD_DETAIL_END_INTERNAL
