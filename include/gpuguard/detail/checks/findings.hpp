// What the rules share: making a finding, and naming its subject and its fix.

#pragma once

#include <fnmatch.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/preflight.hpp>

#include <gpuguard/detail/base/nvidia_facts.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The ids of what only a collective preflight can find: ranks that differ, and one that was not judged.
inline constexpr const char* ranks_check = "ranks";
inline constexpr const char* rank_error_check = "rank_error";
/// This check judges a job that hangs or has died.
inline constexpr const char* progress_check = "progress";
inline constexpr const char* growth_check = "memory_growth";
inline constexpr const char* failure_check = "out_of_memory";
inline constexpr const char* pauses_check = "pauses";
inline constexpr const char* slowdown_check = "slowdown";

/// Equals keep their order.
inline void sort_worst_first(std::vector<finding>& findings) {
  stdx::stable_sort(findings, [](const finding& a, const finding& b) { return a.status < b.status; });
}

/// A rule's answer. The engine adds the check's id, and the device for a rule about one.
__attribute__((noinline, cold)) inline finding verdict(status result, std::string_view summary,
                                                       std::string_view evidence = {},
                                                       std::string_view fix = {}) {
  return {{}, result, {}, std::string(summary), std::string(evidence), std::string(fix)};
}

inline finding about(std::string_view subject, finding result) {
  result.subject = subject;
  return result;
}

inline std::string device_label(const device_snapshot& gpu) {
  const std::string name = gpu.name.empty() ? "unnamed GPU" : gpu.name;
  if (gpu.ordinal) return cat("GPU ", *gpu.ordinal, " (", name, ")");
  return gpu.pci_bus_id.empty() ? name : cat(name, " at ", gpu.pci_bus_id);
}

/// A report that says where it was made, and has no findings yet.
inline report report_on(const snapshot& host) {
  report result;
  result.host = host.host;
  result.rank = host.rank;
  for (const device_snapshot& gpu : host.devices) result.gpus.push_back({device_label(gpu), gpu.uuid});
  return result;
}

inline std::string nvml_error_text(std::optional<int> code) {
  switch (code.value_or(nvml::success)) {
    case nvml::success:
      return "NVML gave no reading";
    case nvml::not_supported:
      return "NVML does not support the reading here, as under WSL, MIG or a virtual GPU";
    case nvml::no_permission:
      return "NVML denied the reading";
    case nvml::not_found:
      return "NVML does not list this GPU";
    case nvml::driver_not_loaded:
      return "NVML reports that the driver is not loaded";
    case nvml::library_not_found:
      return "libnvidia-ml.so.1 was not found; a container needs the 'utility' driver capability";
    case nvml::gpu_is_lost:
      return "NVML reports that the GPU is lost";
    case nvml::reset_required:
      return "NVML reports that the GPU needs a reset";
    case nvml::version_mismatch:
      return "NVML's library does not match the kernel module";
    default:
      return cat("NVML error ", *code);
  }
}

inline std::optional<std::string> variable(const snapshot& host, const std::string& name) {
  if (!host.environment) return std::nullopt;
  const auto found = host.environment->find(name);
  if (found == host.environment->end()) return std::nullopt;
  return found->second;
}

/// CUDA reads its switches as numbers: "true" is off.
inline bool variable_is_on(const snapshot& host, const std::string& name) {
  return parse_integer<int>(trim(variable(host, name).value_or(""))).value_or(0) != 0;
}

/// The variable that decides whether JIT is forced (FORCE) or off (DISABLE). The longer name wins, even at 0.
inline std::string jit_variable(const snapshot& host, const char* verb) {
  const std::string longer = cat("CUDA_", verb, "_PTX_JIT");
  return variable(host, longer) ? longer : cat("CUDA_", verb, "_JIT");
}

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

/// "torch" from "torch>=2".
inline std::string project_of(std::string_view requirement) {
  return std::string(requirement.substr(0, requirement.find_first_of("=<>~![")));
}

inline std::string path_remedy(const std::string& stranger, const std::string& own) {
  return cat("take ", directory_of(stranger), " out of LD_LIBRARY_PATH, or put ", directory_of(own),
             " before it");
}

/// Plain `pip install` skips a wheel that is listed, whatever has become of its files. Empty if no wheel is
/// known.
__attribute__((cold)) inline std::string pip_remedy(const library_snapshot& library) {
  if (library.requirements.empty()) return "";
  std::string rivals;
  for (const std::string& owner : library.listed_by) {
    if (project_of(owner) != project_of(library.requirements.front()))
      append_item(rivals, project_of(owner), " ");
  }
  std::string command = cat(rivals.empty() ? "" : cat("pip uninstall -y ", rivals, " && "),
                            "pip install --force-reinstall --no-deps");
  for (const std::string& requirement : library.requirements) command += cat(" '", requirement, "'");
  return rivals.empty() ? command : cat(command, "; what needs ", rivals, " belongs in another environment");
}

/// How to get the right copy of a library loaded. Empty if nothing particular is known.
inline std::string remedy_for(const library_snapshot& library) {
  if (library.own_copy.empty()) return pip_remedy(library);
  if (library.found_through == "LD_PRELOAD") return cat("take ", library.path, " out of LD_PRELOAD");
  if (library.found_through == "LD_LIBRARY_PATH") return path_remedy(library.path, library.own_copy);
  return cat("load the right one first: LD_PRELOAD=", library.own_copy);
}

/// libtorch falls back to its own convolutions without a word, even while cuDNN is loaded.
[[nodiscard]] inline finding judge_libtorch(const libtorch_state& state, usage cudnn) {
  if (cudnn == usage::unused) return verdict(status::skipped, "the application does not use cuDNN");
  const status fault = cudnn == usage::required ? status::fail : status::warn;
  if (state.built_with_cuda == false) {
    return verdict(fault, "it has no CUDA back end, and so no cuDNN",
                   "this is a CPU build, or the linker dropped libtorch_cuda.so as unused",
                   "use a CUDA build of libtorch, and link it with -Wl,--no-as-needed -ltorch_cuda");
  }
  if (state.built_with_cudnn == false) {
    return verdict(fault, "it was built without cuDNN, so convolutions take a slow fallback",
                   "compiledWithCuDNN() is false",
                   "use an official CUDA build of libtorch, or rebuild it with USE_CUDNN=1");
  }
  if (state.cudnn_enabled == false) {
    return verdict(fault, "cuDNN is switched off, so convolutions take a slow fallback",
                   "userEnabledCuDNN() is false", "call at::globalContext().setUserEnabledCuDNN(true)");
  }
  if (!state.built_with_cudnn || !state.cudnn_enabled)
    return verdict(status::unknown, "whether it uses cuDNN is not known");
  return verdict(status::pass, "it was built with cuDNN, and has it enabled",
                 state.deterministic ? "deterministic mode is on" : "");
}

// What a snapshot says of how the job's GPUs will talk. Probes ask, to skip what no rule will need.

inline const library_snapshot* nccl_of(const snapshot& host) {
  for (const library_snapshot& library : host.libraries) {
    if (library_stem(library.name) == "libnccl") return &library;
  }
  return nullptr;
}

/// A launcher may show each rank only its own GPU.
inline bool may_use_several_gpus(const snapshot& host) {
  return host.driver.visible_gpus > 1 || host.devices.size() > 1 || host.interconnect.ranks > 1;
}

/// "NAME in PLACE", or empty if that switch is off.
inline std::string nccl_switch(const snapshot& host, std::string_view name) {
  for (const std::string& each : host.interconnect.nccl_switches) {
    if (each.substr(0, each.find(' ')) == name) return each;
  }
  return "";
}

GPUGUARD_DETAIL_END_INTERNAL
