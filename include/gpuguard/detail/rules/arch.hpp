#pragma once

#include <map>
#include <string>
#include <vector>

#include <gpuguard/detail/rules/code_fit.hpp>
#include <gpuguard/detail/rules/describe.hpp>
#include <gpuguard/detail/rules/each_gpu.hpp>
#include <gpuguard/detail/rules/judged_modules.hpp>
#include <gpuguard/detail/rules/rebuild_advice.hpp>
#include <gpuguard/detail/rules/verdict.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

/// From this much PTX in one file, a JIT compile is long. docs/checks.md has the measurement.
inline constexpr std::uint64_t long_jit_bytes = std::uint64_t{8} << 20U;

/// How one module's containers fare on one GPU.
class module_fit {
 public:
  struct share {
    std::uint64_t containers = 0;
    std::uint64_t ptx_bytes = 0;
    std::string ptx_isa;
    bool surely_has_kernels = false;
  };

  module_fit(const module_snapshot& module, const code_loader& loader) {
    const bool general_code_runs =
        std::any_of(module.containers.begin(), module.containers.end(), [&](const container_group& code) {
          return !is_specialised(code) && fit_of(code, loader) <= code_fit::jit;
        });
    for (const container_group& code : module.containers) {
      const code_fit fit = fit_of(code, loader);
      if (code.count == 0 || (general_code_runs && is_specialised(code) && fit != code_fit::native)) continue;
      share& part = shares_[fit];
      part.containers += code.count;
      part.ptx_bytes += code.ptx_bytes;
      if (driver_needed_for_ptx(code.ptx_isa) >= driver_needed_for_ptx(part.ptx_isa)) {
        part.ptx_isa = code.ptx_isa;
      }
      part.surely_has_kernels = part.surely_has_kernels || !code.maybe_empty;
    }
  }

  [[nodiscard]] const std::map<code_fit, share>& shares() const { return shares_; }
  [[nodiscard]] bool anything_runs() const {
    return !shares_.empty() && shares_.begin()->first <= code_fit::jit;
  }

 private:
  std::map<code_fit, share> shares_;
};

inline std::string holdings_text(const module_snapshot& module) {
  constexpr std::size_t most_shown = 6;
  std::string text;
  for (std::size_t i = 0; i < std::min(module.containers.size(), most_shown); ++i) {
    const container_group& code = module.containers[i];
    append_item(text, cat(code.targets.empty() ? "no code" : join(code.targets, " "), " (",
                          counted(code.count, "container"), ")"));
  }
  if (module.containers.size() > most_shown) {
    text += cat(" and ", module.containers.size() - most_shown, " more kinds");
  }
  return "it holds " + text;
}

/// The finding for code that cannot load at all, as if it were the whole module.
inline finding judge_unloadable(code_fit fit, const module_fit::share& part, const code_loader& loader,
                                const std::string& gpu, const std::string& rebuild) {
  const std::string driver_text = cuda_version_text(loader.driver_version.value_or(0));
  if (fit == code_fit::ptx_too_new) {
    const std::string needed = cuda_version_text(driver_needed_for_ptx(part.ptx_isa));
    return verdict(status::fail,
                   cat("only PTX fits ", gpu, ", and it is too new for the driver to JIT-compile"),
                   cat("; PTX ISA ", part.ptx_isa, " needs a driver for CUDA ", needed,
                       ", and this one is for ", driver_text),
                   cat(rebuild, "; or upgrade the driver"));
  }
  if (fit == code_fit::compression_too_new) {
    return verdict(status::fail,
                   cat("the code for ", gpu, " is compressed in a way that the driver cannot read"),
                   cat("; zstd needs a driver for CUDA 12.4, and this one is for ", driver_text),
                   "upgrade the driver to R550 or newer, or rebuild with --compress-mode=speed");
  }
  if (fit == code_fit::jit_disabled) {
    return verdict(status::fail, cat("only PTX fits ", gpu, ", and JIT compilation is switched off"), {},
                   cat(rebuild, "; or unset CUDA_DISABLE_PTX_JIT and CUDA_DISABLE_JIT"));
  }
  if (loader.jit_forced) {
    return verdict(status::fail, cat("JIT compilation is forced, and there is no PTX for ", gpu), {},
                   "unset CUDA_FORCE_PTX_JIT and CUDA_FORCE_JIT");
  }
  return verdict(status::fail, "no code for " + gpu, {}, rebuild);
}

/// The worst that one module has in store for one GPU.
[[nodiscard]] inline finding judge_module(const module_snapshot& module, const code_loader& loader,
                                          const std::string& gpu_name, bool allow_jit) {
  const std::string gpu = cat(gpu_name.empty() ? "this GPU" : gpu_name, " (sm_", loader.gpu.number(), ")");
  const std::string rebuild = rebuild_advice(loader.gpu, module.path);
  const module_fit fits(module, loader);
  finding worst = verdict(status::pass, "native code for " + gpu);
  for (const auto& [fit, part] : fits.shares()) {
    if (fit == code_fit::native) continue;
    finding next;
    if (fit == code_fit::unsure) {
      next =
          verdict(status::warn,
                  cat("its code may or may not run on ", gpu, ": Jetson GPUs are only sure to run their own"),
                  {}, rebuild);
    } else if (fit == code_fit::not_understood) {
      next = verdict(status::unknown,
                     "it holds code of a kind that gpuguard cannot judge, such as unlinked LTO code", {},
                     "judge the linked program or library");
    } else if (fit == code_fit::jit) {
      const bool is_long = part.ptx_bytes >= long_jit_bytes;
      next =
          verdict(is_long && !allow_jit ? status::fail : status::warn,
                  cat(is_long ? "a long" : (part.ptx_bytes > 0 ? "a short" : "a"),
                      " JIT compile is ahead: no native code for ", gpu),
                  cat("; the driver would compile ",
                      part.ptx_bytes > 0 ? bytes_text(part.ptx_bytes) : "an unknown amount",
                      " of PTX wherever its cache is cold"),
                  loader.jit_forced
                      ? "unset CUDA_FORCE_PTX_JIT and CUDA_FORCE_JIT"
                      : cat(rebuild, is_long && !allow_jit
                                         ? "; or accept the wait with requirements::allow_jit (--allow-jit)"
                                         : ""));
    } else {
      next = judge_unloadable(fit, part, loader, gpu, rebuild);
      if (fits.anything_runs()) next.summary = "part of it cannot run: " + next.summary;
      // A library may well guard its partial kernels by architecture; a program's were meant to run.
      if (fits.anything_runs() && !module.executable) next.status = status::warn;
      if (!part.surely_has_kernels) {
        next.status = status::warn;
        next.evidence +=
            "; that code may hold no kernel, but could not be unpacked to tell (is libzstd installed?)";
      }
      if (!module.executable) {
        next.fix +=
            "; if its kernels are never used here, list it in requirements::ignore_modules (--ignore)";
      }
    }
    if (next.status <= worst.status) worst = next;
  }
  worst.evidence =
      cat(holdings_text(module), "; the GPU has compute capability ", to_string(loader.gpu), worst.evidence);
  return about(module.path, worst);
}

/// PyTorch bundles MAGMA and NVSHMEM, built for fewer GPUs than itself, in libraries that training does not
/// use. Whether it supports a GPU is for libtorch_cuda to say.
inline bool is_pytorch_extra(const module_snapshot& module, const std::vector<module_snapshot>& all) {
  const std::string_view stem = library_stem(module.path);
  if (stem != "libtorch_cuda_linalg" && stem != "libtorch_nvshmem") return false;
  return std::any_of(all.begin(), all.end(), [](const module_snapshot& other) {
    return library_stem(other.path) == "libtorch_cuda";
  });
}

/// Judges every module against one GPU, from the files alone.
[[nodiscard]] inline std::vector<finding> judge_modules_on(const snapshot& host, const device_snapshot& gpu,
                                                           const requirements& needs) {
  if (!gpu.capability) return {verdict(status::unknown, "the GPU's compute capability is not known")};
  if (!host.modules) return {verdict(status::unknown, "no binaries were read")};
  const code_loader loader{
      *gpu.capability, host.driver.cuda_version,
      variable_is_on(host, "CUDA_FORCE_PTX_JIT") || variable_is_on(host, "CUDA_FORCE_JIT"),
      variable_is_on(host, "CUDA_DISABLE_PTX_JIT") || variable_is_on(host, "CUDA_DISABLE_JIT")};
  std::vector<finding> findings;
  for (const module_snapshot* module : judged_modules(*host.modules, needs)) {
    if (module->error.empty()) {
      finding result = judge_module(*module, loader, gpu.name, needs.allow_jit);
      if (result.status != status::pass && is_pytorch_extra(*module, *host.modules)) {
        result = about(
            module->path,
            verdict(status::skipped, "an optional part of PyTorch: " + result.summary, result.evidence));
      }
      if (result.status == status::fail && is_one_of_several_builds(*module, *host.modules)) {
        result.status = status::warn;
        result.evidence += "; it is one of several builds, and may not be the one that gets loaded";
      }
      findings.push_back(std::move(result));
    } else {
      findings.push_back(
          about(module->path,
                verdict(status::unknown, "not judged: " + module->error, {},
                        "reinstall the file, or list it in requirements::ignore_modules (--ignore)")));
    }
  }
  if (findings.empty()) {
    findings.push_back(verdict(status::skipped, "no device code was found outside NVIDIA's own libraries"));
  }
  return findings;
}

[[nodiscard]] inline std::vector<finding> judge_arch(const snapshot& host, const requirements& needs) {
  return for_each_gpu(host, [&](const device_snapshot& gpu) { return judge_modules_on(host, gpu, needs); });
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
