// The packages of a Python environment, and which of them supplies a library.

#pragma once

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/nvidia_facts.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/text.hpp>
#include <gpuguard/detail/checks/findings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Calls `visit(name, is_link)` for each entry. Returns 0 or an errno value. It avoids <filesystem>, which
/// g++ 8 keeps in another library.
template <class Visit>
int visit_directory(const std::string& directory, Visit visit) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(directory.c_str()),
                                                    [](DIR* open) { return ::closedir(open); });
  if (!listing) return errno;
  while (true) {
    errno = 0;
    const dirent* entry = ::readdir(listing.get());
    if (entry == nullptr) return errno;
    const std::string_view name = entry->d_name;
    if (name == "." || name == "..") continue;
    struct stat status {};
    visit(name, entry->d_type == DT_UNKNOWN
                    ? ::lstat(cat(directory, "/", name).c_str(), &status) == 0 && S_ISLNK(status.st_mode)
                    : entry->d_type == DT_LNK);
  }
}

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

/// It resolves the links in the directory. The last part stays, because the loader takes $ORIGIN from that
/// name.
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

// Which wheel pip must install to put a library right.

/// The name of NVIDIA's wheel for a library, less its "-cu12".
inline std::string wheel_stem_for(const std::string& library) {
  std::string stem = lower_case(library_stem(library).substr(3));
  stem = stem.substr(0, stem.find_first_of("_-"));
  if (stem == "cudart") return "nvidia-cuda-runtime";
  if (stem == "cupti" || stem == "nvrtc") return "nvidia-cuda-" + stem;
  return "nvidia-" + (stem == "cublaslt" ? "cublas" : stem);
}

/// What `package` asks for of the wheel that holds `library`; empty if nothing.
inline std::string wish_of(const python_package& package, const std::string& library) {
  if (!is_nvidia_library(library)) return "";
  const std::string stem = wheel_stem_for(library);
  for (const std::string& requirement : package.requirements) {
    const std::string project = project_of(requirement);
    if (project == stem || starts_with(project, stem + "-cu1")) return requirement;
  }
  return "";
}

/// The strictest that any package in `site` asks for. Only of `project`, if that is given.
inline std::string wish_in(const python_packages& packages, const std::string& site,
                           const std::string& library, const std::string& project = "") {
  std::string found;
  for (const python_package& package : packages.all()) {
    const std::string wish = package.site == site ? wish_of(package, library) : "";
    if (wish.empty() || (!project.empty() && project_of(wish) != project)) continue;
    if (found.empty() || (contains(wish, "==") && !contains(found, "=="))) found = wish;
  }
  return found;
}

/// The requirement that brings back the right copy of a library; empty if no wheel is known to hold it.
inline std::string requirement_for(const library_snapshot& library, python_packages& packages,
                                   const std::string& site, const python_packages::owner_list& owners) {
  const python_package* requester =
      library.needed_by.empty() ? nullptr : packages.owner_of(library.needed_by);
  std::string wish = requester != nullptr ? wish_of(*requester, library.name) : "";
  if (contains(wish, "==")) return wish;
  // Among rivals that nobody asks for, NVIDIA's older build runs on more drivers, and another's later name is
  // the GPU's.
  const python_package* owner =
      owners.empty() ? nullptr : (is_nvidia_library(library.name) ? owners.front() : owners.back());
  for (const python_package* each : owners) {
    if (contains(wish_in(packages, site, library.name, each->name), "==")) owner = each;
  }
  const std::string project = !wish.empty() ? project_of(wish) : (owner != nullptr ? owner->name : "");
  if (std::string strictest = wish_in(packages, site, library.name, project); !strictest.empty())
    wish = strictest;
  // Another package's wheel is installed, and does not list the file: it is for another CUDA.
  if (owner == nullptr && !wish.empty() && packages.named(site, project_of(wish)) != nullptr) return "";
  if (contains(wish, "==") || owner == nullptr || owner->name != project) return wish;
  // A library that lacks a symbol is too old, and otherwise its release was fine.
  return library.missing_symbols.empty() ? owner->pin() : (wish.empty() ? project : wish);
}

/// Fills in what the wheels say of a library in `site`.
inline void describe_wheels(library_snapshot& library, python_packages& packages, const std::string& site) {
  const std::string listed =
      packages.owner_of(library.path) != nullptr ? library.path : packages.listed_path(site, library.name);
  const python_packages::owner_list owners =
      listed.empty() ? python_packages::owner_list() : packages.owners_of(listed);
  library.gone = !listed.empty() && ::access(listed.c_str(), F_OK) != 0;
  if (listed == library.path || library.gone) {
    for (const python_package* owner : owners) library.listed_by.push_back(owner->pin());
  }
  const std::string requirement = requirement_for(library, packages, site, owners);
  if (requirement.empty()) return;
  library.requirements = {requirement};
  if (library.missing_symbols.empty() || !is_nvidia_library(library.needed_by)) return;
  // It may be the importer that was upgraded past the rest.
  const std::string importer = wish_in(packages, site, library.needed_by);
  if (contains(importer, "==") && importer != requirement) library.requirements.push_back(importer);
}

/// Adds an entry for each pair of CUDA wheels that list one library, unless there is one already.
inline void add_overwritten(python_packages& packages, std::vector<library_snapshot>& libraries) {
  for (const auto& [path, owners] : packages.listed()) {
    const std::string names = owners.front()->name + owners.back()->name;
    if (owners.size() < 2 || !(is_nvidia_library(path) || contains(names, "cuda") || contains(names, "gpu")))
      continue;
    library_snapshot library;
    library.name = file_name(path);
    library.path = path;
    describe_wheels(library, packages, owners.front()->site);
    const auto is_same_pair = [&](const library_snapshot& other) {
      return other.listed_by == library.listed_by;
    };
    if (!stdx::any_of(libraries, is_same_pair)) libraries.push_back(std::move(library));
  }
}

/// It adds what the wheels say of the libraries to a snapshot that was taken inside a Python process.
inline void describe_loaded_wheels(snapshot& host) {
  python_packages packages;
  for (library_snapshot& library : host.libraries) {
    const std::string path = std::exchange(library.path, tidy_path(library.path));
    describe_wheels(library, packages, packages.site_of(library.path));
    library.path = path;
  }
}

GPUGUARD_DETAIL_END_INTERNAL
