#pragma once

#include <optional>
#include <vector>

#include <gpuguard/detail/host/benchmark_mode_probe.hpp>
#include <gpuguard/detail/host/cudnn_probe.hpp>
#include <gpuguard/detail/host/library_probe.hpp>
#include <gpuguard/detail/host/loaded_modules.hpp>
#include <gpuguard/detail/preflight/calling_file.hpp>
#include <gpuguard/detail/preflight/judge_checks.hpp>
#include <gpuguard/detail/preflight/probe_hardware.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

__attribute__((cold)) inline snapshot probe_host(reads wanted, const requirements& needs,
                                                 const calling_file& caller, bool for_keeping = false,
                                                 const step_agreement& agree = {}) {
  snapshot host = begin_snapshot();
  // Listed first: libraries that our own probes load are not the application's.
  const std::vector<loaded_module> loaded = list_loaded_modules();
  probe_hardware(wanted, needs, for_keeping, agree, caller.site, host, [&] {
    if (includes(wanted, reads::modules)) host.modules.emplace(probe_loaded_modules(loaded));
    if (includes(wanted, reads::cudnn)) {
      host.cudnn.emplace(probe_cudnn(loaded, caller.cudnn != 0 ? std::optional(caller.cudnn) : std::nullopt));
      if (needs.read_libtorch != nullptr) host.libtorch = needs.read_libtorch();
    }
    if (includes(wanted, reads::benchmark_mode)) host.benchmark_mode = probe_benchmark_mode();
    if (includes(wanted, reads::libraries)) probe_loaded_libraries(loaded, host);
  });
  if (includes(wanted, reads::gpus)) host.driver.runtime_version = caller.cuda_runtime;
  return host;
}

inline report run_checks(const check_selection& only, const requirements& needs, const calling_file& caller) {
  return judge_checks(probe_host(input_for(only, needs), needs, caller), needs, only);
}

GPUGUARD_DETAIL_END_INTERNAL
