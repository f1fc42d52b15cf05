#pragma once

#include <cstddef>
#include <deque>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/files/binary_collector.hpp>
#include <gpuguard/detail/host/cudnn_install.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

inline elf_linkage linkage_of(const std::string& path) {
  const file_descriptor file = open_for_reading(path);
  const elf_file elf(file);
  return elf.problem() == nullptr ? read_linkage(elf) : elf_linkage{};
}

/// Finds the cuDNN installs that files would load, and those among the files. Nothing is loaded.
class install_finder {
 public:
  explicit install_finder(const std::vector<binary>& files) : files_(files) {}

  /// With `or_installed`, the one on the loader's path stands in for none.
  std::vector<cudnn_snapshot> find(bool or_installed) {
    for (const binary& file : files_) follow(file);
    for (const binary& file : files_) {
      if (cudnn_front_major(file.module.path)) add(file.module.path, {}, search_.places());
    }
    if (installs_.empty() && or_installed) add(find_installed_cudnn(search_), {}, search_.places());
    return std::move(installs_);
  }

 private:
  /// A directory lists its libraries itself; a named file is followed through those that it needs.
  void follow(const binary& file) {
    constexpr std::size_t most_followed = 1000;
    // $ORIGIN follows links for a program, but not for a library.
    const std::string start = file.module.executable ? real_path(file.module.path) : file.module.path;
    std::deque<std::pair<std::string, elf_linkage>> queue{{start, file.linkage}};
    std::set<std::string> asked;
    for (; !queue.empty() && asked.size() < most_followed; queue.pop_front()) {
      const auto& [path, linkage] = queue.front();
      for (const std::string& name : linkage.needed) {
        const bool is_cudnn = cudnn_front_major(name).has_value();
        if ((!is_cudnn && !file.named) || !asked.insert(name).second) continue;
        const std::string found = search_.find(name, path, linkage);
        if (is_cudnn) {
          add(found.empty() ? among_files(name) : found, file.module.path, search_.places(path, linkage));
        } else if (!found.empty()) {
          queue.emplace_back(found, inheriting(linkage_of(found), path, linkage));
        }
      }
    }
  }

  /// Unlike RUNPATH, an RPATH holds for the libraries below its owner too.
  static elf_linkage inheriting(elf_linkage child, const std::string& parent_path,
                                const elf_linkage& parent) {
    if (parent.runpath.empty()) {
      child.rpath += ":" + join(expand_run_path(parent.rpath, parent_path), ":");
    }
    return child;
  }

  /// Python packages load their wheel's cuDNN by its full path before they need it.
  [[nodiscard]] std::string among_files(const std::string& name) const {
    for (const binary& file : files_) {
      if (starts_with(file_name(file.module.path), name)) return file.module.path;
    }
    return "";
  }

  void add(const std::string& path, const std::string& needed_by, std::vector<std::string> searched) {
    const std::string tidy = path.empty() ? "" : cat(real_path(directory_of(path)), "/", file_name(path));
    // By directory and major version: libcudnn.so.9 and libcudnn.so.9.14.0 are one install.
    const int major = cudnn_front_major(tidy).value_or(0);
    if (!seen_.insert(cat(directory_of(tidy), " ", major)).second) return;
    cudnn_snapshot& cudnn = installs_.emplace_back();
    cudnn.installed = false;
    cudnn.needed_by = needed_by;
    cudnn.searched = std::move(searched);
    if (!path.empty()) cudnn_install_reader(search_, {}).read(tidy, cudnn);
  }

  const std::vector<binary>& files_;
  library_search search_;
  std::set<std::string> seen_;
  std::vector<cudnn_snapshot> installs_;
};

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
