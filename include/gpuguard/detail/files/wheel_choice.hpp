#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/facts/nvidia_libraries.hpp>
#include <gpuguard/detail/files/python_packages.hpp>
#include <gpuguard/detail/holds_any.hpp>

// Which wheel pip must install to put a library right.

GPUGUARD_DETAIL_BEGIN_INTERNAL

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
  // Of rivals that nobody asks for: NVIDIA's older build runs on more drivers, and another's later name is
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
    if (!holds_any(libraries, is_same_pair)) libraries.push_back(std::move(library));
  }
}

/// For a snapshot that was taken inside a Python process: adds what the wheels say of its libraries.
inline void describe_loaded_wheels(snapshot& host) {
  python_packages packages;
  for (library_snapshot& library : host.libraries) {
    const std::string path = std::exchange(library.path, tidy_path(library.path));
    describe_wheels(library, packages, packages.site_of(library.path));
    library.path = path;
  }
}

GPUGUARD_DETAIL_END_INTERNAL
