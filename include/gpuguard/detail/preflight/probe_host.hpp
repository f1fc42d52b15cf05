#pragma once

#include <optional>
#include <vector>

#include <gpuguard/detail/host/benchmark_mode_probe.hpp>
#include <gpuguard/detail/host/cudnn_probe.hpp>
#include <gpuguard/detail/host/gpu_probe.hpp>
#include <gpuguard/detail/host/loaded_modules.hpp>
#include <gpuguard/detail/preflight/calling_file.hpp>
#include <gpuguard/detail/preflight/judge_checks.hpp>
#include <gpuguard/detail/preflight/load.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

/// What the chosen checks read, less those that the operator has turned off.
inline reads input_for(const check_selection& only) {
  const operator_switches switches{};
  // A whole report names its GPUs, and the application's own checks may look at them.
  reads wanted = only.empty() ? reads::gpus : reads::nothing;
  for (const built_in_check& check : built_in_checks) {
    if (is_chosen(check, only) && !switches.skips(check.id)) wanted = wanted | check.input;
  }
  return wanted;
}

inline snapshot probe_host(reads wanted, const requirements& needs, const calling_file& caller,
                           bool for_keeping = false, const step_agreement& agree = {}) {
  snapshot host = begin_snapshot();
  // Listed first: libraries that our own probes load are not the application's.
  const std::vector<loaded_module> loaded = list_loaded_modules();
  if (includes(wanted, reads::modules)) host.modules = probe_loaded_modules(loaded);
  if (includes(wanted, reads::cudnn)) {
    host.cudnn = probe_cudnn(loaded, caller.cudnn != 0 ? std::optional(caller.cudnn) : std::nullopt);
    if (needs.read_libtorch != nullptr) host.libtorch = needs.read_libtorch();
  }
  if (includes(wanted, reads::benchmark_mode)) host.benchmark_mode = probe_benchmark_mode();
  if (includes(wanted, reads::gpus)) {
    probe_gpus(
        {needs.devices, needs.all_devices, needs.start_cuda, includes(wanted, reads::slowdowns), for_keeping},
        host);
    host.driver.runtime_version = caller.cuda_runtime;
  }
  if (includes(wanted, reads::load)) apply_load(needs.load, host, caller.site, agree);
  return host;
}

inline report run_checks(const check_selection& only, const requirements& needs, const calling_file& caller) {
  return judge_checks(probe_host(input_for(only), needs, caller), needs, only);
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
