#pragma once

// What is left to do to a recording once nothing is added to it.

#include <algorithm>
#include <string>
#include <vector>

#include <gpuguard/detail/explain/kernel_names.hpp>
#include <gpuguard/detail/holds_any.hpp>
#include <gpuguard/detail/host/benchmark_mode_probe.hpp>
#include <gpuguard/detail/host/cudnn_probe.hpp>
#include <gpuguard/detail/host/driver_probe.hpp>
#include <gpuguard/detail/process/identity.hpp>
#include <gpuguard/detail/recorder/native_source.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A process may have several. PyTorch is the one that is most often imported only for its data loader.
inline framework framework_of(const std::vector<loaded_module>& loaded) {
  const auto has = [&loaded](const char* part) {
    return holds_any(loaded, [part](const loaded_module& module) { return contains(module.path, part); });
  };
  if (has("xla_cuda_plugin")) return framework::jax;
  if (has("/libtorch_cuda")) return framework::pytorch;
  return has("/cupy/") ? framework::cupy : framework::cuda;
}

inline recorded_software probe_software(const std::vector<loaded_module>& loaded) {
  const driver_snapshot driver = probe_driver(nullptr, false);
  const cudnn_snapshot cudnn = probe_cudnn(loaded, std::nullopt);
  return {driver.kernel_module_version, driver.cuda_version,
          cudnn.loaded_by_app == false ? 0 : cudnn.loaded_version, probe_benchmark_mode().enabled};
}

/// Turns what means something only in this process into what another can read.
inline void make_portable(recording& run, const std::vector<loaded_module>& loaded) {
  run.host = host_name();
  run.framework = framework_of(loaded);
  for (std::string& text : run.texts) {
    if (starts_with(text, "_Z")) text = demangled(text);
    if (starts_with(text, addresses_mark)) text = as_offsets(text);
  }
}

inline recording finished(recording run) {
  const std::vector<loaded_module> loaded = list_loaded_modules();
  make_portable(run, loaded);
  // The application's own source of its benchmark mode may throw.
  if (!run.work.empty()) run_or_tell([&] { run.software = probe_software(loaded); }, [](const char*) {});
  return run;
}

GPUGUARD_DETAIL_END_INTERNAL
