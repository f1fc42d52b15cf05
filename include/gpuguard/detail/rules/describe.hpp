#pragma once

#include <optional>
#include <string>

#include <gpuguard/detail/facts/nvml_codes.hpp>
#include <gpuguard/detail/text/text.hpp>
#include <gpuguard/host/snapshot.hpp>
#include <gpuguard/preflight/report.hpp>

// Wording that several rules share.

GPUGUARD_DETAIL_BEGIN_INTERNAL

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

GPUGUARD_DETAIL_END_INTERNAL
