// The checks `arch` and `build`.

#pragma once

#include <array>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gpuguard/snapshot.hpp>

#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/text.hpp>
#include <gpuguard/detail/checks/code_fit.hpp>
#include <gpuguard/detail/checks/driver_rules.hpp>
#include <gpuguard/detail/checks/findings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Null if it is not known.
inline const char* first_toolkit_for(compute_capability gpu) {
  struct first_toolkit {
    int capability;
    const char* toolkit;
  };
  constexpr first_toolkit first_toolkits[] = {{70, "9.0"},   {75, "10.0"},  {80, "11.0"},  {86, "11.1"},
                                              {87, "11.4"},  {88, "13.0"},  {89, "11.8"},  {90, "11.8"},
                                              {100, "12.8"}, {101, "12.8"}, {103, "12.9"}, {107, "13.4"},
                                              {110, "13.0"}, {120, "12.8"}, {121, "12.9"}};
  for (const auto& [capability, toolkit] : first_toolkits) {
    if (capability == gpu.number()) return toolkit;
  }
  return nullptr;
}

/// What a user has to tell the compiler to get native code for `gpu`.
inline std::string rebuild_advice(compute_capability gpu) {
  const int number = gpu.number();
  std::string advice =
      cat("rebuild with nvcc -gencode arch=compute_", number, ",code=sm_", number, " (alone: -arch=sm_",
          number, "), or with CMake -DCMAKE_CUDA_ARCHITECTURES=", number);
  if (const char* toolkit = first_toolkit_for(gpu)) advice += cat("; that needs CUDA ", toolkit, " or newer");
  if (number < 75) advice += number < 50 ? "; CUDA 12 dropped this GPU" : "; CUDA 13 dropped this GPU";
  return advice;
}

/// `is_old` says that the package has dropped the GPU, rather than not yet heard of it.
inline std::string other_build_advice(compute_capability gpu, std::string_view package, bool is_old,
                                      int cuda_major) {
  const int number = gpu.number();
  const std::string from_source = cat("or build it with TORCH_CUDA_ARCH_LIST=", to_string(gpu));
  if (package == "torch" || package == "torchvision" || package == "torchaudio") {
    // PyPI's 2.7 is the last with code for Maxwell and Pascal.
    std::string command = !is_old ? "pip install --upgrade torch" : "pip install 'torch<2.8'";
    // pip would leave these behind, and their twins for another CUDA have the same files.
    std::string twins;
    for (const char* wheel : {"cudnn", "nccl", "cusparselt", "nvshmem"})
      twins += cat(" nvidia-", wheel, "-cu", cuda_major);
    if (cuda_major >= 11) command = cat("pip uninstall -y", twins, " && ", command);
    return cat("install a PyTorch build that lists sm_", number, " in torch.cuda.get_arch_list()",
               number >= 50 ? cat(": ", command, package == "torch" ? "" : cat(" ", package)) : "", "; ",
               from_source);
  }
  const char* toolkit = first_toolkit_for(gpu);
  const std::string which =
      is_old ? cat("an older release (`pip index versions ", package, "` lists them)")
             : cat("pip install --upgrade ", package,
                   toolkit != nullptr ? cat(", in a build for CUDA ", toolkit, " or newer") : "");
  return cat("install a build of ", package, " that has code for sm_", number, ": ", which, "; ", from_source,
             " or CUDAARCHS=", number);
}

/// From this much PTX in one file, a JIT compile is long. docs/checks.md has the measurement.
inline constexpr std::uint64_t long_jit_bytes = std::uint64_t{8} << 20U;

/// A statically linked cuDNN or cuBLAS brings containers for single architectures, and picks among them. That
/// shows as many kinds that do not fit beside more that do; a forgotten flag leaves one or two, and in a
/// package one.
inline bool picks_kernels_by_gpu(const module_snapshot& module, const code_loader& loader) {
  int kinds_for_others = 0;
  std::uint64_t for_others = 0;
  std::uint64_t native = 0;
  for (const container_group& code : module.containers) {
    const code_fit fit = fit_of(code, loader);
    if (fit == code_fit::native) native += code.count;
    if (fit != code_fit::none || is_specialised(code)) continue;
    ++kinds_for_others;
    for_others += code.count;
  }
  return kinds_for_others >= (package_of(module).empty() ? 3 : 2) && native > for_others;
}

/// How one module's containers fare on one GPU.
class module_fit {
 public:
  struct share {
    std::uint64_t containers = 0;
    std::uint64_t ptx_bytes = 0;
    std::string ptx_isa;
    bool surely_has_kernels = false;
  };

  __attribute__((cold)) module_fit(const module_snapshot& module, const code_loader& loader) {
    const bool general_code_runs = stdx::any_of(module.containers, [&](const container_group& code) {
      return !is_specialised(code) && fit_of(code, loader) <= code_fit::jit;
    });
    const bool picks_kernels = picks_kernels_by_gpu(module, loader);
    // As with whole libraries, a package that knows this GPU calls its code for newer ones only on those.
    const bool knows_gpu =
        !package_of(module).empty() && has_native_code(module, loader) && !lacks_own_code(module, loader);
    for (const container_group& code : module.containers) {
      const code_fit fit = fit_of(code, loader);
      // Its user can do nothing about a stray source file, which costs under a second.
      constexpr std::uint64_t stray_ptx = std::uint64_t{256} << 10U;
      if (knows_gpu && fit == code_fit::jit && code.ptx_bytes > 0 && code.ptx_bytes < stray_ptx) continue;
      if (fit == code_fit::none && (picks_kernels || (knows_gpu && is_for_newer_gpus(code, loader.gpu))))
        continue;
      if (code.count == 0 || (general_code_runs && is_specialised(code) && fit != code_fit::native)) continue;
      share& part = shares_[static_cast<std::size_t>(fit)];
      anything_runs_ = anything_runs_ || fit <= code_fit::jit;
      part.containers += code.count;
      part.ptx_bytes += code.ptx_bytes;
      if (driver_needed_for_ptx(code.ptx_isa) >= driver_needed_for_ptx(part.ptx_isa)) {
        part.ptx_isa = code.ptx_isa;
      }
      part.surely_has_kernels = part.surely_has_kernels || !code.maybe_empty;
    }
  }

  [[nodiscard]] const share& share_of(code_fit fit) const { return shares_[static_cast<std::size_t>(fit)]; }
  [[nodiscard]] bool anything_runs() const { return anything_runs_; }

 private:
  std::array<share, static_cast<std::size_t>(code_fit::none) + 1> shares_;
  bool anything_runs_ = false;
};

__attribute__((cold)) inline std::string holdings_text(const module_snapshot& module) {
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
[[nodiscard]] __attribute__((cold)) inline finding judge_module(const module_snapshot& module,
                                                                const code_loader& loader,
                                                                const std::string& gpu_name, bool allow_jit) {
  const std::string gpu = cat(gpu_name.empty() ? "this GPU" : gpu_name, " (sm_", loader.gpu.number(), ")");
  const std::string package = package_of(module);
  const std::string rebuild =
      package.empty() ? rebuild_advice(loader.gpu)
                      : other_build_advice(loader.gpu, package, is_all_for_newer_gpus(module, loader.gpu),
                                           module.runtime_version.value_or(0) / 1000);
  const module_fit fits(module, loader);
  finding worst = verdict(status::pass, "native code for " + gpu);
  for (int kind = 0; kind <= static_cast<int>(code_fit::none); ++kind) {
    const auto fit = static_cast<code_fit>(kind);
    const module_fit::share& part = fits.share_of(fit);
    if (fit == code_fit::native || part.containers == 0) continue;
    finding next;
    if (fit == code_fit::unsure) {
      next = verdict(status::warn,
                     cat("its code may or may not run on ", gpu,
                         loader.gpu.number() == 87 ? ": Orin takes sm_80 code only from CUDA 13.2 on"
                                                   : ": Jetson GPUs are only sure to run their own"),
                     part.ptx_bytes > 0 ? cat("; if not, the driver would JIT-compile ",
                                              bytes_text(part.ptx_bytes), " of PTX")
                                        : "",
                     rebuild);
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
      if (fits.anything_runs() && !module.executable && !lacks_own_code(module, loader))
        next.status = status::warn;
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
    if (next.status <= worst.status) worst = std::move(next);
  }
  worst.evidence =
      cat(holdings_text(module), "; the GPU has compute capability ", to_string(loader.gpu), worst.evidence);
  return about(module.path, std::move(worst));
}

/// Judges every module against one GPU, from the files alone.
[[nodiscard]] inline std::vector<finding> judge_modules_on(const snapshot& host, const device_snapshot& gpu,
                                                           const requirements& needs) {
  if (!gpu.capability) return {verdict(status::unknown, "the GPU's compute capability is not known")};
  if (!host.modules) return {verdict(status::unknown, "no binaries were read")};
  const code_loader loader{*gpu.capability, host.driver.cuda_version,
                           variable_is_on(host, jit_variable(host, "FORCE")),
                           variable_is_on(host, jit_variable(host, "DISABLE"))};
  std::vector<finding> findings;
  // What cannot run at all comes before what only starts late.
  std::vector<finding> late;
  for (const module_snapshot* module : judged_modules(*host.modules, needs)) {
    if (module->error.empty()) {
      finding result = judge_module(*module, loader, gpu.name, needs.allow_jit);
      if (const char* excuse =
              result.status != status::pass ? why_unused(*module, *host.modules, loader) : nullptr) {
        result =
            about(module->path, verdict(status::skipped, cat(excuse, ": ", result.summary), result.evidence));
      }
      if (result.status == status::fail && is_one_of_several_builds(*module, *host.modules)) {
        result.status = status::warn;
        result.evidence += "; it is one of several builds, and may not be the one that gets loaded";
      }
      (contains(result.summary, "JIT compile is ahead") ? late : findings).push_back(std::move(result));
    } else {
      findings.push_back(
          about(module->path,
                verdict(status::unknown, "not judged: " + module->error, {},
                        "reinstall the file, or list it in requirements::ignore_modules (--ignore)")));
    }
  }
  for (finding& each : late) findings.push_back(std::move(each));
  if (findings.empty()) {
    findings.push_back(verdict(status::skipped, "no device code was found outside NVIDIA's own libraries"));
  }
  return findings;
}

[[nodiscard]] inline std::vector<finding> judge_arch(const snapshot& host, const requirements& needs) {
  return for_each_gpu(host, [&](const device_snapshot& gpu) { return judge_modules_on(host, gpu, needs); });
}

/// `-G` switches off the optimiser for device code.
[[nodiscard]] __attribute__((cold)) inline std::vector<finding> judge_build(const snapshot& host,
                                                                            const requirements& needs) {
  if (!host.modules) return {verdict(status::unknown, "no binaries were read")};
  std::vector<finding> findings;
  bool any_code = false;
  for (const module_snapshot* module : judged_modules(*host.modules, needs)) {
    std::uint64_t debug_containers = 0;
    for (const container_group& code : module->containers) {
      any_code = true;
      if (code.debug) debug_containers += code.count;
    }
    if (debug_containers == 0) continue;
    findings.push_back(
        about(module->path,
              verdict(status::warn, "its device code is a debug build (-G), which runs many times slower",
                      cat("-G is set in ", counted(debug_containers, "container")),
                      "rebuild without -G; -lineinfo gives profilers source lines at no cost")));
  }
  if (findings.empty()) {
    findings.push_back(any_code ? verdict(status::pass, "no device code was built with -G")
                                : verdict(status::skipped, "no device code was read"));
  }
  return findings;
}

GPUGUARD_DETAIL_END_INTERNAL
