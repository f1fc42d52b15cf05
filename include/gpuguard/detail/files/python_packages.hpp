#pragma once

#include <unistd.h>

#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <gpuguard/detail/files/directory.hpp>
#include <gpuguard/detail/rules/library_remedy.hpp>
#include <gpuguard/detail/system/files.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A wheel, as its .dist-info directory describes it.
struct python_package {
  std::string name;
  std::string version;
  std::string site;
  /// False for one that was only unpacked, whose dependencies nobody has fetched.
  bool installed = false;
  /// What it asks of PyTorch and NVIDIA's wheels, as "name==1.2". Those of its extras come last.
  std::vector<std::string> requirements;

  [[nodiscard]] std::string pin() const { return cat(name, "==", version); }
};

/// With the links in its directory resolved. The last part stays: the loader takes $ORIGIN from that name.
inline std::string tidy_path(const std::string& path) {
  return path.empty() ? "" : cat(real_path(directory_of(path)), "/", file_name(path));
}

inline bool is_named_like_a_library(std::string_view path) {
  const std::string_view name = file_name(path);
  const std::size_t suffix = name.rfind(".so");
  return suffix != std::string_view::npos &&
         name.find_first_not_of(".0123456789", suffix + 3) == std::string_view::npos;
}

/// The packages round a set of files, and which shared libraries they list. Paths must be tidy.
class python_packages {
 public:
  using owner_list = std::vector<const python_package*>;

  /// The nearest directory above `path` that holds packages, which are then read. Empty if there is none.
  std::string site_of(const std::string& path) {
    const std::string directory = directory_of(path);
    const auto known = sites_.find(directory);
    if (known != sites_.end()) return known->second;
    const bool is_site = read_site(directory) || ends_with(directory, "/site-packages") ||
                         ends_with(directory, "/dist-packages");
    return sites_[directory] = is_site ? directory : (directory.size() <= 1 ? "" : site_of(directory));
  }

  owner_list owners_of(const std::string& path) {
    site_of(path);
    const auto found = listed_.find(path);
    return found != listed_.end() ? found->second : owner_list();
  }

  const python_package* owner_of(const std::string& path) {
    const owner_list owners = owners_of(path);
    return owners.empty() ? nullptr : owners.front();
  }

  /// Where a wheel in `site` says that it has put the library, on disk or not. NVIDIA's own wheel comes
  /// first.
  [[nodiscard]] std::string listed_path(const std::string& site, const std::string& name) const {
    std::string found;
    for (const auto& [path, owners] : listed_) {
      if (file_name(path) != name || owners.front()->site != site) continue;
      if (found.empty() || starts_with(owners.front()->name, "nvidia-")) found = path;
    }
    return found;
  }

  [[nodiscard]] const python_package* named(const std::string& site, const std::string& name) const {
    for (const python_package& package : packages_) {
      if (package.name == name && package.site == site) return &package;
    }
    return nullptr;
  }

  [[nodiscard]] const std::map<std::string, owner_list>& listed() const { return listed_; }
  [[nodiscard]] const std::deque<python_package>& all() const { return packages_; }

 private:
  static std::string normal_name(std::string_view name) {
    return replace_all(replace_all(lower_case(name), "_", "-"), ".", "-");
  }

  bool read_site(const std::string& directory) {
    constexpr std::string_view suffix = ".dist-info";
    std::set<std::string> names;
    visit_directory(directory, [&](std::string_view name, bool) {
      if (ends_with(name, suffix) && contains(name.substr(0, name.size() - suffix.size()), "-"))
        names.emplace(name);
    });
    for (const std::string& name : names) {
      const std::string facts = cat(directory, "/", name, "/");
      const std::string stem = name.substr(0, name.size() - suffix.size());
      python_package& package = packages_.emplace_back();
      package.name = normal_name(stem.substr(0, stem.rfind('-')));
      package.version = stem.substr(stem.rfind('-') + 1);
      package.site = directory;
      package.installed = ::access((facts + "INSTALLER").c_str(), F_OK) == 0;
      read_requirements(facts + "METADATA", package);
      read_record(facts + "RECORD", package);
    }
    return !names.empty();
  }

  static void read_requirements(const std::string& path, python_package& package) {
    constexpr std::string_view key = "Requires-Dist:";
    std::ptrdiff_t unconditional = 0;
    for (const std::string& line : split(read_system_file(path), "\r\n")) {
      if (!starts_with(line, key)) continue;
      const std::string wish = join(split(line.substr(key.size(), line.find(';') - key.size()), " ()"), "");
      const std::string project = project_of(wish);
      // It goes into a command that the user will paste.
      const bool is_of_interest =
          starts_with(normal_name(project), "nvidia-") || (project == "torch" && !contains(line, ";"));
      if (!is_of_interest || wish.find_first_of("'@[") != std::string::npos) continue;
      std::vector<std::string>& all = package.requirements;
      all.insert(contains(line, "extra") ? all.end() : all.begin() + unconditional++,
                 normal_name(project) + wish.substr(project.size()));
    }
  }

  void read_record(const std::string& path, const python_package& package) {
    for (const std::string& line : split(read_system_file(path), "\r\n")) {
      const std::string file = line.substr(0, line.find(','));
      if (!is_named_like_a_library(file)) continue;
      owner_list& owners = listed_[tidy_path(cat(package.site, "/", file))];
      // An upgrade that was cut short leaves the older listing behind.
      if (!owners.empty() && owners.back()->name == package.name) owners.pop_back();
      owners.push_back(&package);
    }
  }

  std::deque<python_package> packages_;
  std::map<std::string, owner_list> listed_;
  std::map<std::string, std::string> sites_;
};

GPUGUARD_DETAIL_END_INTERNAL
