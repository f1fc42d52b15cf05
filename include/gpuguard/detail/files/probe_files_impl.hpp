#pragma once

#include <cstdlib>
#include <vector>

#include <gpuguard/detail/files/cudnn_for_files.hpp>
#include <gpuguard/detail/files/probe_files.hpp>
#include <gpuguard/detail/host/gpu_probe.hpp>
#include <gpuguard/detail/preflight/load.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

inline snapshot imagined_host(const std::vector<compute_capability>& targets) {
  snapshot host;
  host.files_only = true;
  // It says which of cuDNN's files are needed, on any machine.
  if (const char* edition = std::getenv("CUDNN_LIB_CONFIG"))
    host.environment.emplace()["CUDNN_LIB_CONFIG"] = edition;
  for (const compute_capability target : targets) {
    device_snapshot& gpu = host.devices.emplace_back();
    gpu.capability = target;
    gpu.name = "target " + to_string(target);
  }
  return host;
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_LINKED {

GPUGUARD_DETAIL_INLINE snapshot probe_files(const file_selection& files, const requirements& needs,
                                            call_site where) {
  snapshot host = files.targets.empty() ? begin_snapshot() : imagined_host(files.targets);
  const std::vector<binary> binaries = binary_collector(files, where).collect();
  host.modules.emplace();
  for (const binary& file : binaries) {
    const module_snapshot& module = file.module;
    if (!module.containers.empty() || !module.error.empty() || module.runtime_version)
      host.modules->push_back(module);
  }

  host.other_cudnn = install_finder(binaries).find(!host.files_only || needs.cudnn == usage::required);
  if (!host.other_cudnn.empty()) {
    host.cudnn = host.other_cudnn.front();
    host.other_cudnn.erase(host.other_cudnn.begin());
  }

  host.benchmark_mode.observable = false;
  if (host.files_only) return host;
  probe_gpus({needs.devices, needs.all_devices, needs.start_cuda}, host);
  apply_load(needs.load, host, where);
  return host;
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_LINKED
