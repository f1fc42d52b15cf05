// Running the probes that the chosen checks need.

#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include <gpuguard/preflight.hpp>

#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/checks/check_table.hpp>
#include <gpuguard/detail/checks/cudnn_probe.hpp>
#include <gpuguard/detail/checks/gpu_probe.hpp>
#include <gpuguard/detail/checks/host_probe.hpp>
#include <gpuguard/detail/checks/load_probe.hpp>
#include <gpuguard/detail/checks/module_scan.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline constexpr std::chrono::hours longest_load{1};

/// Runs a load test on the snapshot's GPUs. A card that has failed is loaded no further.
inline void apply_load(const requirements& needs, const step_agreement& agree, call_site where,
                       snapshot& host) {
  const load_test& test = needs.load;
  if (test.duration.count() == 0) return;
  if (test.duration.count() < 0 || test.duration > longest_load || !host.driver.cuda_started) {
    throw_or_exit(
        error("a load test needs start_cuda, and a duration from 0 to an hour", error_source::usage), where);
  }
  const auto has_failed = [](const device_snapshot& gpu) {
    return judge_thermal(gpu).status == status::fail || judge_power(gpu).status == status::fail ||
           diagnose_dead_gpu(gpu).has_value();
  };
  if (host.driver.stuck_call.empty())
    probe_under_load(test, needs.probe_timeout, host, has_failed, agree, where);
}

/// What the chosen checks read, less those that the operator has turned off.
inline reads input_for(const check_selection& only, const requirements& needs) {
  const operator_switches switches{};
  reads wanted = reads::nothing;
  for (const built_in_check& check : built_in_checks) {
    if (is_chosen(check, only) && !switches.skips(check.id)) wanted = wanted | check.input;
  }
  // The application's own checks may look at the GPUs.
  for (const custom_check& check : needs.custom_checks) {
    if (!switches.skips(check.id)) wanted = wanted | reads::sensors;
  }
  return wanted;
}

/// `probe_software` is called once, while the GPUs are being read, and must leave their part of `host` alone.
inline void probe_hardware(reads wanted, const requirements& needs, bool for_keeping,
                           const step_agreement& agree, call_site where, snapshot& host,
                           stdx::function_ref<void()> probe_software) {
  const auto probe_the_rest = [&] {
    probe_software();
    if (includes(wanted, reads::cpu)) host.cpu = probe_cpu();
    if (includes(wanted, reads::peers)) host.interconnect = probe_interconnect();
  };
  if (!includes(wanted, reads::gpus)) return probe_the_rest();
  probe_gpus({needs.devices, needs.all_devices, needs.start_cuda, includes(wanted, reads::slowdowns),
              for_keeping, includes(wanted, reads::sensors), includes(wanted, reads::peers), job_size() > 1},
             needs.probe_timeout, host, probe_the_rest);
  if (includes(wanted, reads::load)) apply_load(needs, agree, where, host);
  if (includes(wanted, reads::peers | reads::load) && needs.load.duration.count() > 0 &&
      nccl_switch(host, "NCCL_P2P_DISABLE").empty()) {
    probe_peer_copies(needs.probe_timeout, host);
  }
}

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
