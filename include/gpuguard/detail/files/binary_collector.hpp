// Finding the binaries among the files that were named.

#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gpuguard/files.hpp>

#include <gpuguard/detail/base/errors.hpp>
#include <gpuguard/detail/base/nvidia_facts.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/checks/module_scan.hpp>
#include <gpuguard/detail/files/python_packages.hpp>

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
    stdx::stable_sort(binaries_,
                      [](const binary& a, const binary& b) { return a.module.path < b.module.path; });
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

using symbol_set = std::set<std::string, std::less<>>;

/// The names of PyTorch's C++ functions that a file imports.
inline symbol_set imports_from_pytorch(const std::string& path) {
  symbol_set names;
  const file_descriptor file = open_for_reading(path);
  for_each_dynamic_symbol(elf_file(file), [&](std::string_view name, const elf_symbol& symbol) {
    if (!symbol.is_import() || symbol.is_weak()) return;
    for (const char* start : {"_ZN2at", "_ZNK2at", "_ZN3c10", "_ZNK3c10"}) {
      if (starts_with(name, start)) names.emplace(name);
    }
  });
  return names;
}

/// Those of `left` that no library of the two packages exports.
inline symbol_set left_unresolved(symbol_set left, const python_packages& packages,
                                  const python_package* torch, const python_package* extension) {
  for (const auto& [path, owners] : packages.listed()) {
    if (left.empty() || (owners.front() != torch && owners.front() != extension)) continue;
    const file_descriptor file = open_for_reading(path);
    for_each_dynamic_symbol(elf_file(file), [&](std::string_view name, const elf_symbol& symbol) {
      if (const auto found = symbol.is_import() ? left.end() : left.find(name); found != left.end())
        left.erase(found);
    });
  }
  return left;
}

/// Adds an entry for each package that was built for another PyTorch than the one beside it. Some ship a
/// library for each release, so without a pin it takes missing symbols in every one.
inline void find_foreign_extensions(const std::vector<binary>& files, python_packages& packages,
                                    std::vector<library_snapshot>& libraries) {
  std::map<std::string, std::vector<std::string>> by_package;
  for (const binary& file : files) {
    if (!holds(file.linkage.needed, "libtorch_cpu.so") && !holds(file.linkage.needed, "libc10.so")) continue;
    const std::string path = tidy_path(file.module.path);
    const python_package* owner = packages.owner_of(path);
    if (owner != nullptr && owner->name != "torch") by_package[owner->site + owner->name].push_back(path);
  }
  for (const auto& [key, paths] : by_package) {
    const python_package* extension = packages.owner_of(paths.front());
    const python_package* torch = packages.named(extension->site, "torch");
    if (torch == nullptr) continue;
    const std::string release = "torch==" + torch->version.substr(0, torch->version.find('+'));
    library_snapshot entry;
    for (const std::string& wish : extension->requirements) {
      const bool is_pin = starts_with(wish, "torch==") && wish.find_first_of("*,") == std::string::npos;
      const std::string pin = wish.substr(0, wish.find('+'));
      // 2.7 and 2.7.0 are one release.
      entry.other_release = entry.other_release || (is_pin && pin != release && pin + ".0" != release);
    }
    for (std::size_t i = 0; i < paths.size() && (i == 0 || !entry.missing_symbols.empty()); ++i) {
      const symbol_set missing = left_unresolved(imports_from_pytorch(paths[i]), packages, torch, extension);
      entry.missing_symbols.assign(missing.begin(), missing.end());
      entry.needed_by = paths[i];
    }
    if (!entry.other_release && entry.missing_symbols.empty()) continue;
    entry.name = "libtorch.so";
    entry.path = packages.listed_path(torch->site, entry.name);
    entry.requirements = {extension->name, release};
    libraries.push_back(std::move(entry));
  }
}

GPUGUARD_DETAIL_END_INTERNAL
