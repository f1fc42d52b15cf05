// Whether a module's GPU code can run on a GPU.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/snapshot.hpp>

#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/text.hpp>
#include <gpuguard/detail/checks/findings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// One entry of `container_group::targets`.
struct code_target {
  bool is_ptx = false;
  compute_capability capability;
  /// 'a' for this architecture alone, 'f' for its family, else 0.
  char suffix = 0;
};

inline std::optional<code_target> parse_target(std::string_view text) {
  const bool is_ptx = starts_with(text, "compute_");
  const auto capability = parse_compute_capability(text);
  if (!capability || (!is_ptx && !starts_with(text, "sm_"))) return std::nullopt;
  return code_target{is_ptx, *capability, text.back() == 'a' || text.back() == 'f' ? text.back() : '\0'};
}

/// These share no cubins with their neighbours, in either direction.
inline bool is_embedded(compute_capability gpu) {
  return holds(std::initializer_list<int>{32, 53, 62, 72, 87, 88, 101}, gpu.number());
}

inline bool runs_on(const code_target& code, compute_capability gpu) {
  if (code.capability == gpu) return true;
  // Thor was renamed from 10.1 to 11.0, and its old PTX compiles under the new name.
  if (code.is_ptx && code.capability.number() == 101 && gpu.number() == 110) return true;
  if (code.suffix == 'a' || code.capability.number() > gpu.number()) return false;
  if (code.is_ptx && code.suffix == 0) return true;
  return code.capability.major == gpu.major && !is_embedded(code.capability) && !is_embedded(gpu);
}

/// Orin takes Ampere's cubins from this driver on.
inline constexpr int first_driver_with_orin_as_ampere = 13020;

inline bool is_ampere_cubin_on_orin(const code_target& code, compute_capability gpu) {
  return gpu.number() == 87 && code.suffix == 0 &&
         (code.capability.number() == 80 || code.capability.number() == 86);
}

/// The oldest CUDA version whose driver compiles PTX of this ISA version; 0 if the text is not a version.
inline int driver_needed_for_ptx(std::string_view isa) {
  const std::size_t dot = isa.find('.');
  const int major = parse_integer<std::uint8_t>(isa.substr(0, dot)).value_or(0);
  const int minor =
      dot != std::string_view::npos ? parse_integer<std::uint8_t>(isa.substr(dot + 1)).value_or(0) : 0;
  if (major <= 5) return major == 5 ? 8000 : 0;
  if (major == 6) return minor <= 2 ? 9000 + 10 * minor : 10000 + 10 * (minor - 3);
  // CUDA 12.5 and 12.6 share ISA 8.5.
  return (major + 4) * 1000 + 10 * (major == 8 && minor >= 6 ? minor + 1 : minor);
}

/// Best first.
enum class code_fit {
  native,
  unsure,
  jit,
  not_understood,
  jit_disabled,
  ptx_too_new,
  compression_too_new,
  none
};

struct code_loader {
  compute_capability gpu;
  std::optional<int> driver_version;
  bool jit_forced = false;
  bool jit_disabled = false;
};

inline constexpr int first_driver_with_zstd = 12040;

__attribute__((cold)) inline code_fit fit_of(const container_group& code, const code_loader& loader) {
  const auto older_than = [&](int version) {
    return loader.driver_version > 0 && *loader.driver_version < version;
  };
  code_fit best = code_fit::none;
  for (const std::string& text : code.targets) {
    const auto target = parse_target(text);
    code_fit fit = code_fit::none;
    if (!target) {
      fit = code_fit::not_understood;
    } else if (!target->is_ptx && !loader.jit_forced) {
      const bool on_orin = is_ampere_cubin_on_orin(*target, loader.gpu);
      // Reports conflict on whether Thor takes the cubins that were built under its old name.
      const bool on_thor = loader.gpu.number() == 110 && target->capability.number() == 101;
      if (on_thor || (on_orin && loader.driver_version.value_or(0) == 0)) fit = code_fit::unsure;
      if (runs_on(*target, loader.gpu) ||
          (on_orin && loader.driver_version >= first_driver_with_orin_as_ampere)) {
        fit = code.zstd && older_than(first_driver_with_zstd) ? code_fit::compression_too_new
                                                              : code_fit::native;
      }
    } else if (target->is_ptx && runs_on(*target, loader.gpu)) {
      fit = loader.jit_disabled ? code_fit::jit_disabled : code_fit::jit;
      if (older_than(driver_needed_for_ptx(code.ptx_isa))) fit = code_fit::ptx_too_new;
    }
    best = std::min(best, fit);
  }
  return best;
}

/// Built for `a` or `f` targets alone: a fast path that its library takes only on those GPUs.
/// `-arch=sm_90a` adds plain PTX as well, so PTX decides only where there is no cubin.
__attribute__((cold)) inline bool is_specialised(const container_group& code) {
  const auto is_cubin = [](const std::string& target) { return starts_with(target, "sm_"); };
  const bool has_cubin = stdx::any_of(code.targets, is_cubin);
  return !code.targets.empty() &&
         std::all_of(code.targets.begin(), code.targets.end(), [&](const std::string& text) {
           const auto target = parse_target(text);
           return (has_cubin && !is_cubin(text)) || (target && target->suffix != 0);
         });
}

// Python packages ship more device code than any one GPU runs.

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
