#pragma once

#include <glob.h>

#include <string>
#include <vector>

#include <gpuguard/detail/host/loaded_modules.hpp>
#include <gpuguard/detail/process/settings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline void add_matches(const std::string& pattern, std::vector<std::string>& paths) {
  glob_t found{};
  if (::glob(pattern.c_str(), 0, nullptr, &found) == 0) {
    for (std::size_t i = 0; i < found.gl_pathc; ++i) {
      if (!holds(paths, found.gl_pathv[i])) paths.emplace_back(found.gl_pathv[i]);
    }
  }
  ::globfree(&found);
}

/// What to try with `dlopen`, best first. A copy that the process has loaded is the only one: two would
/// fight. Wheels come before the toolkit, as a framework that is imported later must get the copy that it was
/// built for.
inline std::vector<std::string> cupti_candidates(const std::vector<loaded_module>& loaded) {
  std::vector<std::string> wheel_roots;
  std::vector<std::string> toolkits;
  for (const loaded_module& module : loaded) {
    if (library_stem(module.path) == "libcupti") return {module.path};
    const std::size_t wheels = module.path.rfind("/nvidia/");
    const std::size_t packages = module.path.rfind("-packages/");
    if (packages != std::string::npos)
      wheel_roots.push_back(module.path.substr(0, packages) + "-packages/nvidia");
    if (wheels != std::string::npos) wheel_roots.push_back(module.path.substr(0, wheels) + "/nvidia");
    if (library_stem(module.path) == "libcudart") toolkits.push_back(directory_of(module.path) + "/..");
  }
  for (const char* name : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (!setting(name).empty()) wheel_roots.push_back(setting(name) + "/lib/python3*/site-packages/nvidia");
  }
  for (const char* name : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    if (!setting(name).empty()) toolkits.push_back(setting(name));
  }
  for (const std::string& directory : split(setting("PATH"), ":")) {
    if (::access((directory + "/nvcc").c_str(), X_OK) == 0) toolkits.push_back(directory + "/..");
  }
  toolkits.emplace_back("/usr/local/cuda");

  std::vector<std::string> paths;
  // Newest first: one that is too new for the driver says so, but one that is too old for the GPU is silent.
  const auto names = {"libcupti.so.13", "libcupti.so.12"};
  for (const char* name : names) {
    for (std::size_t i = 0; i < wheel_roots.size(); ++i) {
      if (i == 0 || wheel_roots[i] != wheel_roots[i - 1])
        add_matches(cat(wheel_roots[i], "/cu*/lib/", name), paths);
    }
  }
  for (const char* name : names) {
    paths.emplace_back(name);
    for (const std::string& root : toolkits) {
      for (const char* directory : {"/lib64/", "/lib/", "/extras/CUPTI/lib64/"})
        add_matches(cat(root, directory, name), paths);
    }
  }
  return paths;
}

GPUGUARD_DETAIL_END_INTERNAL
