#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/rules/code_fit.hpp>
#include <gpuguard/detail/rules/judged_modules.hpp>

// Python packages ship more device code than any one GPU runs.

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Empty for a file that is in no Python package.
inline std::string package_of(const module_snapshot& module) {
  if (!module.package.empty()) return module.package;
  constexpr std::string_view mark = "-packages/";
  const std::size_t site = module.path.rfind(mark);
  if (site != std::string::npos) {
    const std::size_t start = site + mark.size();
    return module.path.substr(start, module.path.find_first_of("/.", start) - start);
  }
  if (contains(module.path, "/torchvision/")) return "torchvision";
  if (contains(module.path, "/torchaudio/")) return "torchaudio";
  return is_pytorch(module.path) ? "torch" : "";
}

inline bool has_native_code(const module_snapshot& module, const code_loader& loader) {
  for (const container_group& code : module.containers) {
    if (!is_specialised(code) && fit_of(code, loader) == code_fit::native) return true;
  }
  return false;
}

inline bool is_for_newer_gpus(const container_group& code, compute_capability gpu) {
  for (const std::string& text : code.targets) {
    const auto target = parse_target(text);
    if (!target || target->capability.number() <= gpu.number()) return false;
  }
  return true;
}

inline bool is_all_for_newer_gpus(const module_snapshot& module, compute_capability gpu) {
  for (const container_group& code : module.containers) {
    if (!is_for_newer_gpus(code, gpu)) return false;
  }
  return true;
}

/// PyTorch bundles MAGMA and NVSHMEM, built for other GPUs than itself, in libraries that training does not
/// use.
inline bool is_side_library_of_pytorch(const module_snapshot& module) {
  const std::string_view stem = library_stem(module.path);
  return stem == "libtorch_cuda_linalg" || stem == "libtorch_nvshmem";
}

/// A framework's own library holds the kernels of every job, whatever its package has beside it.
inline bool is_always_loaded(const module_snapshot& module) {
  return module.executable ||
         holds(
             std::initializer_list<std::string_view>{"libtorch_cuda", "libtorch_cuda_cu", "libtorch_cuda_cpp",
                                                     "xla_cuda_plugin", "libonnxruntime_providers_cuda",
                                                     "libtensorflow_cc", "libpaddle"},
             library_stem(module.path));
}

/// A framework's library links others statically, whose code may reach further back than its own. Its own is
/// the kind that it holds most of.
inline bool lacks_own_code(const module_snapshot& module, const code_loader& loader) {
  const container_group* most = nullptr;
  for (const container_group& code : module.containers) {
    if (most == nullptr || code.count > most->count) most = &code;
  }
  return is_always_loaded(module) && most != nullptr && fit_of(*most, loader) == code_fit::none;
}

/// A package that was built for this GPU, and keeps a library for newer ones alone, calls it only on those.
/// The reverse does not hold: its test is "at least", and so also passes on a GPU that it has never heard of.
__attribute__((cold)) inline bool is_fast_path_for_newer_gpus(const module_snapshot& module,
                                                              const std::vector<module_snapshot>& all,
                                                              const code_loader& loader) {
  if (is_always_loaded(module) || !is_all_for_newer_gpus(module, loader.gpu)) return false;
  const std::string package = package_of(module);
  bool is_special = true;
  for (const container_group& code : module.containers) is_special = is_special && is_specialised(code);
  for (const module_snapshot& other : all) {
    const bool belongs = package.empty() ? is_special && directory_of(other.path) == directory_of(module.path)
                                         : package_of(other) == package;
    if (belongs && !is_side_library_of_pytorch(other) && has_native_code(other, loader)) return true;
  }
  return false;
}

inline const module_snapshot* libtorch_cuda_among(const std::vector<module_snapshot>& all) {
  for (const module_snapshot& module : all) {
    if (library_stem(module.path) == "libtorch_cuda") return &module;
  }
  return nullptr;
}

/// Of several builds, a package loads the one for PyTorch's CUDA. One that fits will do, as the rest is
/// unknown.
__attribute__((cold)) inline bool is_unused_build(const module_snapshot& module,
                                                  const std::vector<module_snapshot>& all,
                                                  const code_loader& loader) {
  if (family_of_builds(module.path).empty()) return false;
  const module_snapshot* torch = libtorch_cuda_among(all);
  for (const module_snapshot& other : all) {
    const bool suits_torch =
        torch == nullptr || !torch->runtime_version || other.runtime_version == torch->runtime_version;
    if (are_alternative_builds(module.path, other.path) && suits_torch && has_native_code(other, loader))
      return true;
  }
  return false;
}

/// Why a module that does not fit will not be run; null if it may be.
__attribute__((cold)) inline const char* why_unused(const module_snapshot& module,
                                                    const std::vector<module_snapshot>& all,
                                                    const code_loader& loader) {
  if (is_side_library_of_pytorch(module) && libtorch_cuda_among(all) != nullptr)
    return "an optional part of PyTorch";
  if (is_fast_path_for_newer_gpus(module, all, loader)) return "its package calls it only on newer GPUs";
  return is_unused_build(module, all, loader) ? "its package has another build that fits" : nullptr;
}

GPUGUARD_DETAIL_END_INTERNAL
