#pragma once

#include <string>

#include <gpuguard/detail/facts/cudnn_releases.hpp>
#include <gpuguard/detail/rules/cudnn_editions.hpp>
#include <gpuguard/detail/rules/library_remedy.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// What is known of the wheel behind a cuDNN; null if nothing.
inline const library_snapshot* library_behind(const snapshot& host, const cudnn_snapshot& cudnn) {
  for (const library_snapshot& library : host.libraries) {
    if (starts_with(library.name, "libcudnn.so") && library.path == cudnn.path) return &library;
  }
  return nullptr;
}

/// A library of another install that the loader takes although it comes to the front library's own directory
/// later. Reinstalling would not displace it.
inline const cudnn_library* intruder_in(const cudnn_snapshot& cudnn) {
  const std::string home = directory_of(cudnn.path);
  for (const std::string& place : cudnn.searched) {
    if (place == home) break;
    for (const cudnn_library& library : cudnn.libraries) {
      if (directory_of(library.path) == place) return &library;
    }
  }
  return nullptr;
}

/// Some wheels bundle the front library alone, under a name of their own, and leave the rest to the library
/// path.
inline bool is_bundled_front(const cudnn_snapshot& cudnn) {
  return starts_with(file_name(cudnn.path), "libcudnn-") && contains(cudnn.path, ".libs/");
}

/// How to get one whole cuDNN loaded: `otherwise`, unless the library path or a wheel is known to be at
/// fault.
__attribute__((cold)) inline std::string cudnn_remedy(const snapshot& host, const cudnn_snapshot& cudnn,
                                                      const std::string& otherwise) {
  const library_snapshot* library = library_behind(host, cudnn);
  if (library != nullptr && !library->own_copy.empty()) return remedy_for(*library);
  if (const auto version = cudnn.front_version ? cudnn.front_version : cudnn.loaded_version;
      version && is_bundled_front(cudnn)) {
    return cat("pip install 'nvidia-cudnn-cu12==", cudnn_major(*version), ".", cudnn_minor(*version),
               ".*' (or its build for the package's CUDA), and put site-packages/nvidia/cudnn/lib and "
               "nvidia/cublas/lib first on LD_LIBRARY_PATH");
  }
  if (const cudnn_library* intruder = intruder_in(cudnn)) return path_remedy(intruder->path, cudnn.path);
  if (contains(cudnn.path, "/cudnn_jit/") && !is_used_by_pytorch(cudnn)) {
    return "set CUDNN_LIB_CONFIG=JIT, so that this JIT build leaves other installs alone; or install the "
           "full cuDNN";
  }
  const std::string command = library != nullptr ? pip_remedy(*library) : "";
  return command.empty() ? otherwise : command;
}

inline std::string cudnn_wheel(const cudnn_snapshot& cudnn) {
  return cudnn.cuda_version ? cat("nvidia-cudnn-cu", *cudnn.cuda_version / 1000) : "nvidia-cudnn-cuNN";
}

/// The wheel for the CUDA version that the file which needs cuDNN was built with.
inline std::string cudnn_wheel_for_user(const snapshot& host, cudnn_snapshot cudnn) {
  for (std::size_t i = 0; host.modules && i < host.modules->size(); ++i) {
    const module_snapshot& module = (*host.modules)[i];
    if (file_name(module.path) == file_name(cudnn.needed_by)) cudnn.cuda_version = module.runtime_version;
  }
  return cudnn_wheel(cudnn);
}

inline std::string reinstall_cudnn(const snapshot& host, const cudnn_snapshot& cudnn) {
  return cudnn_remedy(
      host, cudnn,
      cat("reinstall cuDNN whole, from one release (for wheels: pip install --force-reinstall --no-deps ",
          cudnn_wheel(cudnn),
          "==", cudnn.loaded_version ? cudnn_version_text(*cudnn.loaded_version) + ".*" : "VERSION", ")"));
}

GPUGUARD_DETAIL_END_INTERNAL
