#include "cudnn_for_files.hpp"

#include <deque>
#include <set>

#include <gpuguard/detail/host/cudnn_install.hpp>

namespace doctor {
namespace {

namespace detail = gpuguard::detail;

detail::elf_linkage linkage_of(const std::string& path) {
  const detail::file_descriptor file = detail::open_for_reading(path);
  const detail::elf_file elf(file);
  return elf.problem() == nullptr ? read_linkage(elf) : detail::elf_linkage{};
}

class install_finder {
 public:
  explicit install_finder(const std::vector<binary>& files) : files_(files) {}

  std::vector<gpuguard::cudnn_snapshot> find(bool or_installed) {
    for (const binary& file : files_) follow(file);
    for (const binary& file : files_) {
      if (detail::cudnn_front_major(file.module.path)) add(file.module.path, {}, search_.places());
    }
    if (installs_.empty() && or_installed) add(find_installed_cudnn(search_), {}, search_.places());
    return std::move(installs_);
  }

 private:
  /// A directory lists its libraries itself; a named file is followed through those that it needs.
  void follow(const binary& file) {
    constexpr std::size_t most_followed = 1000;
    // $ORIGIN follows links for a program, but not for a library.
    const std::string start = file.module.executable ? detail::real_path(file.module.path) : file.module.path;
    std::deque<std::pair<std::string, detail::elf_linkage>> queue{{start, file.linkage}};
    std::set<std::string> asked;
    for (; !queue.empty() && asked.size() < most_followed; queue.pop_front()) {
      const auto& [path, linkage] = queue.front();
      for (const std::string& name : linkage.needed) {
        const bool is_cudnn = detail::cudnn_front_major(name).has_value();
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
  static detail::elf_linkage inheriting(detail::elf_linkage child, const std::string& parent_path,
                                        const detail::elf_linkage& parent) {
    if (parent.runpath.empty()) {
      child.rpath += ":" + detail::join(detail::expand_run_path(parent.rpath, parent_path), ":");
    }
    return child;
  }

  /// Python packages load their wheel's cuDNN by its full path before they need it.
  [[nodiscard]] std::string among_files(const std::string& name) const {
    for (const binary& file : files_) {
      if (detail::starts_with(detail::file_name(file.module.path), name)) return file.module.path;
    }
    return "";
  }

  void add(const std::string& path, const std::string& needed_by, std::vector<std::string> searched) {
    const std::string tidy = path.empty() ? ""
                                          : detail::cat(detail::real_path(detail::directory_of(path)), "/",
                                                        detail::file_name(path));
    // By directory and major version: libcudnn.so.9 and libcudnn.so.9.14.0 are one install.
    const int major = detail::cudnn_front_major(tidy).value_or(0);
    if (!seen_.insert(detail::cat(detail::directory_of(tidy), " ", major)).second) return;
    gpuguard::cudnn_snapshot& cudnn = installs_.emplace_back();
    cudnn.installed = false;
    cudnn.needed_by = needed_by;
    cudnn.searched = std::move(searched);
    if (!path.empty()) detail::cudnn_install_reader(search_, {}).read(tidy, cudnn);
  }

  const std::vector<binary>& files_;
  detail::library_search search_;
  std::set<std::string> seen_;
  std::vector<gpuguard::cudnn_snapshot> installs_;
};

}  // namespace

std::vector<gpuguard::cudnn_snapshot> cudnn_for_files(const std::vector<binary>& files, bool or_installed) {
  return install_finder(files).find(or_installed);
}

}  // namespace doctor
