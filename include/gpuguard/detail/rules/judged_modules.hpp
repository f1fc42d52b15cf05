#pragma once

#include <fnmatch.h>

#include <string>
#include <vector>

#include <gpuguard/detail/facts/nvidia_libraries.hpp>
#include <gpuguard/host/snapshot.hpp>
#include <gpuguard/preflight/requirements.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline bool is_listed_to_ignore(const std::string& path, const requirements& needs) {
  const std::string name(file_name(path));
  for (const std::string& pattern : needs.ignore_modules) {
    const bool matches = contains(path, pattern) || ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
                         ::fnmatch(pattern.c_str(), path.c_str(), 0) == 0;
    if (matches && !pattern.empty() && !path.empty()) return true;
  }
  return false;
}

inline bool is_ignored(const std::string& path, const requirements& needs) {
  return is_nvidia_library(path) || is_listed_to_ignore(path, needs);
}

inline bool is_one_of_several_builds(const module_snapshot& module, const std::vector<module_snapshot>& all) {
  if (family_of_builds(module.path).empty()) return false;
  for (const module_snapshot& other : all) {
    if (are_alternative_builds(module.path, other.path)) return true;
  }
  return false;
}

/// The modules whose device code `arch` and `build` answer for, and those that could not be read.
inline std::vector<const module_snapshot*> judged_modules(const std::vector<module_snapshot>& modules,
                                                          const requirements& needs) {
  std::vector<const module_snapshot*> judged;
  for (const module_snapshot& module : modules) {
    if ((!module.containers.empty() || !module.error.empty()) && !is_ignored(module.path, needs)) {
      judged.push_back(&module);
    }
  }
  return judged;
}

GPUGUARD_DETAIL_END_INTERNAL
