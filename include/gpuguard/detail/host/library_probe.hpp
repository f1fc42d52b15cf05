#pragma once

#include <array>
#include <string>
#include <vector>

#include <gpuguard/detail/elf/shared_library.hpp>
#include <gpuguard/detail/host/loaded_modules.hpp>
#include <gpuguard/detail/process/settings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The sizes of a library's code and constants: they differ between releases, and survive patchelf and strip.
inline std::string release_mark(const std::string& path) {
  const file_descriptor file = open_for_reading(path);
  const elf_file elf(file);
  const elf_section* code = elf.section_named(".text");
  const elf_section* constants = elf.section_named(".rodata");
  return code != nullptr ? cat(code->sh_size, " ", constants != nullptr ? constants->sh_size : 0) : "";
}

/// cuBLAS calls private functions of the cuBLASLt that was shipped beside it, and the soname does not say
/// which that is.
inline void compare_with_own_cublas_lt(const std::string& cublas, library_snapshot& taken) {
  const std::string own = cat(directory_of(real_path(cublas)), "/", taken.name);
  if (real_path(own) == real_path(taken.path)) return;
  const std::string own_mark = release_mark(own);
  const std::string mark = release_mark(taken.path);
  if (own_mark.empty() || mark.empty() || own_mark == mark) return;
  taken.other_release = true;
  taken.own_copy = own;
  taken.needed_by = cublas;
}

/// Tells from files' names whether a framework could use a GPU, and cannot.
class framework_census {
 public:
  void add(const std::string& path) {
    const std::string_view stem = library_stem(path);
    for (const char* part :
         {"libtorch_cuda", "libtorch_hip", "libtorch_xpu", "xla_cuda_plugin", "libtensorflow_cc"}) {
      trains_on_gpu_ = trains_on_gpu_ || starts_with(stem, part);
    }
    trains_on_gpu_ = trains_on_gpu_ || contains(path, "/jaxlib/cuda/");
    const bool is_jax = contains(path, "/jaxlib/") && (stem == "_jax" || stem == "xla_extension");
    if (stem == "libtorch_cpu" || (found_.empty() && (is_jax || stem == "onnxruntime_pybind11_state")))
      found_ = path;
  }

  /// JAX users keep a CPU PyTorch for its data loaders, and many packages bring a CPU JAX or ONNX Runtime
  /// along.
  [[nodiscard]] std::string without_cuda(bool has_device_code) const {
    return trains_on_gpu_ || (has_device_code && library_stem(found_) != "libtorch_cpu") ? "" : found_;
  }

 private:
  bool trains_on_gpu_ = false;
  std::string found_;
};

/// The modules must have been read. The loader has bound these libraries already, so their symbols are not
/// compared.
__attribute__((cold)) inline void probe_loaded_libraries(const std::vector<loaded_module>& loaded,
                                                         snapshot& host) {
  framework_census frameworks;
  for (const loaded_module& module : loaded) {
    frameworks.add(module.path);
    const std::string_view stem = library_stem(module.path);
    if (!is_nvidia_library(module.path) || is_part_of_driver(stem) || starts_with(stem, "libcudnn_"))
      continue;
    library_snapshot& library = host.libraries.emplace_back();
    library.name = file_name(module.path);
    library.path = absolute_path(module);
    library.loaded = true;
    if (stem != "libnccl") continue;
    int version = 0;
    auto* ask = shared_library::if_loaded(module.path.c_str()).find<int(int*)>("ncclGetVersion");
    if (ask != nullptr && ask(&version) == 0) library.version = version;
  }
  // Of two files with one name, the loader binds the first.
  const auto first_named = [&host](const std::string& name) -> library_snapshot* {
    for (library_snapshot& library : host.libraries) {
      if (library.name == name) return &library;
    }
    return nullptr;
  };
  for (const library_snapshot& cublas : host.libraries) {
    if (!starts_with(cublas.name, "libcublas.") || first_named(cublas.name) != &cublas) continue;
    library_snapshot* light = first_named(replace_all(cublas.name, "cublas", "cublasLt"));
    if (light == nullptr) continue;
    compare_with_own_cublas_lt(cublas.path, *light);
    if (contains(setting("LD_LIBRARY_PATH"), directory_of(light->path)))
      light->found_through = "LD_LIBRARY_PATH";
    if (contains(setting("LD_PRELOAD"), light->path)) light->found_through = "LD_PRELOAD";
  }
  // A program with kernels of its own may well use a framework on the CPU.
  if (host.modules && host.modules->empty()) host.framework_without_cuda = frameworks.without_cuda(false);
}

GPUGUARD_DETAIL_END_INTERNAL
