#pragma once

#include <chrono>

#include <gpuguard/detail/function_ref.hpp>
#include <gpuguard/detail/host/gpu_probe.hpp>
#include <gpuguard/detail/host/interconnect_probe.hpp>
#include <gpuguard/detail/host/load/load_probe.hpp>
#include <gpuguard/detail/host/load/peer_copy.hpp>
#include <gpuguard/detail/preflight/checks.hpp>
#include <gpuguard/detail/preflight/operator_switches.hpp>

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
                           function_ref<void()> probe_software) {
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

GPUGUARD_DETAIL_END_INTERNAL
