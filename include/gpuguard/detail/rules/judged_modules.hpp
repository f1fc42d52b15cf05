#pragma once

#include <fnmatch.h>

#include <string>
#include <vector>

#include <gpuguard/detail/facts/nvidia_libraries.hpp>
#include <gpuguard/host/snapshot.hpp>
#include <gpuguard/preflight/requirements.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

inline bool is_ignored(const std::string& path, const requirements& needs) {
  const std::string name(file_name(path));
  return is_nvidia_library(path) ||
         std::any_of(needs.ignore_modules.begin(), needs.ignore_modules.end(),
                     [&](const std::string& pattern) {
                       return !pattern.empty() &&
                              (contains(path, pattern) || ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
                               ::fnmatch(pattern.c_str(), path.c_str(), 0) == 0);
                     });
}

/// Some packages ship a build for each CUDA version, such as libx_cuda118.so and libx_cuda128.so, and load
/// one.
inline bool is_one_of_several_builds(const module_snapshot& module, const std::vector<module_snapshot>& all) {
  const std::size_t tag = module.path.rfind("_cuda1");
  if (tag == std::string::npos || contains(module.path.substr(tag), "/")) return false;
  const std::string_view family(module.path.data(), tag + 5);
  return std::any_of(all.begin(), all.end(), [&](const module_snapshot& other) {
    return &other != &module && starts_with(other.path, family);
  });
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

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
