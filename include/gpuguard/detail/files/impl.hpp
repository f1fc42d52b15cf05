// The definitions for <gpuguard/files.hpp>.

#pragma once

#include <cstdlib>
#include <vector>

#include <gpuguard/files.hpp>

#include <gpuguard/detail/checks/take_snapshot.hpp>
#include <gpuguard/detail/files/binary_collector.hpp>
#include <gpuguard/detail/files/library_probe.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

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

inline void describe_files(const std::vector<binary>& binaries, bool for_host_alone,
                           const requirements& needs, snapshot& host) {
  python_packages packages;
  framework_detector frameworks;
  host.modules.emplace();
  host.files_read = 0;
  bool has_device_code = false;
  for (const binary& file : binaries) {
    const module_snapshot& module = file.module;
    frameworks.add(module.path);
    has_device_code = has_device_code || !module.containers.empty();
    if (module.error.empty()) ++*host.files_read;
    if (module.containers.empty() && module.error.empty() && !module.runtime_version) continue;
    const python_package* package = packages.owner_of(tidy_path(module.path));
    host.modules->emplace_back(module).package = package != nullptr ? package->name : "";
  }
  host.framework_without_cuda = frameworks.without_cuda(has_device_code);

  load_tracer tracer(binaries, packages);
  host.libraries = library_lister(binaries, tracer, packages, host.files_only).list();
  find_foreign_extensions(binaries, packages, host.libraries);
  install_finder installs(binaries, tracer, packages);
  const bool required = needs.cudnn == usage::required;
  host.other_cudnn =
      for_host_alone && (required || !host.files_only) ? installs.find_installed() : installs.find(required);
  if (host.other_cudnn.empty()) return;
  host.cudnn = host.other_cudnn.front();
  host.other_cudnn.erase(host.other_cudnn.begin());
}

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_INLINE snapshot probe_files(const file_selection& files, const requirements& needs,
                                            call_site where) {
  snapshot host = files.targets.empty() ? begin_snapshot() : imagined_host(files.targets);
  describe_files(binary_collector(files, where).collect(), files.paths.empty(), needs, host);

  host.benchmark_mode.observable = false;
  if (!host.files_only) probe_hardware(input_for({}, needs), needs, true, {}, where, host, [] {});
  return host;
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
