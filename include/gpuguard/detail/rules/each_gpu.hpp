#pragma once

#include <utility>
#include <vector>

#include <gpuguard/detail/function_ref.hpp>
#include <gpuguard/detail/rules/driver_diagnosis.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Applies `rule` to each GPU. A GPU that the application may never get cannot fail the run by itself.
__attribute__((cold)) inline std::vector<finding> for_each_gpu(
    const snapshot& host, function_ref<std::vector<finding>(const device_snapshot&)> rule) {
  if (host.devices.empty()) {
    const bool explained = diagnose_driver(host).has_value();
    return {explained ? verdict(status::skipped, "there is no working GPU to judge")
                      : verdict(status::unknown, "no GPU could be examined")};
  }
  std::vector<finding> findings;
  bool some_candidate_works = false;
  for (device_snapshot gpu : host.devices) {
    if (!gpu.nvml_error) gpu.nvml_error = host.driver.nvml_error;
    bool fails = false;
    for (finding& result : rule(gpu)) {
      if (result.subject.empty()) result.subject = device_label(gpu);
      fails = fails || result.status == status::fail;
      findings.push_back(std::move(result));
    }
    some_candidate_works = some_candidate_works || (gpu.candidate && !fails);
  }
  for (finding& result : findings) {
    if (!some_candidate_works || result.status != status::fail) continue;
    result.status = status::warn;
    append_item(
        result.evidence,
        "CUDA may give the application another GPU; set CUDA_DEVICE_ORDER=PCI_BUS_ID to make that certain",
        "; ");
  }
  return findings;
}

/// False where the snapshot's GPU is only the default among several: a rank may have yet to pick its own.
inline bool are_gpus_settled(const snapshot& host, const requirements& needs) {
  return !needs.devices.empty() ||
         static_cast<int>(host.devices.size()) >= host.driver.visible_gpus.value_or(0) ||
         (!host.devices.empty() && host.devices.front().in_use);
}

inline std::vector<finding> one_for_each_gpu(const snapshot& host, finding (*rule)(const device_snapshot&)) {
  return for_each_gpu(host, [rule](const device_snapshot& gpu) { return std::vector{rule(gpu)}; });
}

/// A rule about one GPU, as a whole check.
template <finding (*Rule)(const device_snapshot&)>
std::vector<finding> on_each_gpu(const snapshot& host, const requirements&) {
  return one_for_each_gpu(host, Rule);
}

GPUGUARD_DETAIL_END_INTERNAL
