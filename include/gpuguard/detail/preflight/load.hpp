#pragma once

#include <chrono>

#include <gpuguard/detail/host/load/load_probe.hpp>
#include <gpuguard/detail/rules/power.hpp>
#include <gpuguard/detail/rules/readings.hpp>
#include <gpuguard/detail/rules/thermal.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

inline constexpr std::chrono::hours longest_load{1};

/// Runs a load test on the snapshot's GPUs. A card that has failed is loaded no further.
inline void apply_load(const load_test& test, snapshot& host, call_site where,
                       const step_agreement& agree = {}) {
  if (test.duration.count() == 0) return;
  if (test.duration.count() < 0 || test.duration > longest_load || !host.driver.cuda_started) {
    throw_or_exit(
        error("a load test needs start_cuda, and a duration from 0 to an hour", error_source::usage), where);
  }
  const auto has_failed = [](const device_snapshot& gpu) {
    return judge_thermal(gpu).status == status::fail || judge_power(gpu).status == status::fail ||
           diagnose_dead_gpu(gpu).has_value();
  };
  probe_under_load(test, host.devices, has_failed, agree, where);
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
