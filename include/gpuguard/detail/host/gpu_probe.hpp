#pragma once

#include <vector>

#include <gpuguard/detail/host/driver_probe.hpp>
#include <gpuguard/detail/host/environment_probe.hpp>
#include <gpuguard/detail/host/predicted_devices.hpp>
#include <gpuguard/detail/host/sensor_probe.hpp>
#include <gpuguard/detail/process/identity.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

struct gpu_selection {
  /// Empty: the current device.
  std::vector<int> ordinals;
  bool all = false;
  bool start_cuda = true;
  bool confirm_slowdowns = true;
  /// The snapshot may be saved, so take even the readings that no verdict needs.
  bool for_keeping = true;
};

inline bool is_selected(const gpu_selection& wanted, int ordinal, int current) {
  return wanted.all || (wanted.ordinals.empty() ? ordinal == current : holds(wanted.ordinals, ordinal));
}

/// CUDA must have started, and see `count` GPUs.
inline std::vector<device_snapshot> probe_cuda_devices(const gpu_selection& wanted, int count) {
  std::vector<device_snapshot> gpus;
  const int current = current_device();
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    if (is_selected(wanted, ordinal, current)) gpus.push_back(probe_cuda_device(ordinal));
  }
  return gpus;
}

inline void select_without_cuda(const nvml_session& session, const gpu_selection& wanted, snapshot& host) {
  if (!host.driver.physical_gpus) return;
  predicted_devices predicted = predict_devices(session, *host.driver.physical_gpus);
  host.driver.visible_gpus = predicted.count;
  const int total = static_cast<int>(predicted.gpus.size());
  int ordinal = 0;
  for (device_snapshot& gpu : predicted.gpus) {
    if (predicted.exact) gpu.ordinal = ordinal;
    gpu.candidate = !predicted.exact && !(wanted.all && predicted.count == total);
    if (!predicted.exact || is_selected(wanted, ordinal, 0)) host.devices.push_back(gpu);
    ++ordinal;
  }
}

/// Fills in the driver and the chosen GPUs.
inline void probe_gpus(const gpu_selection& wanted, snapshot& host) {
  nvml_session session;
  host.driver = probe_driver(session, wanted.start_cuda);
  if (host.driver.init_error == cu::success) {
    session.stay_started();
    host.devices = probe_cuda_devices(wanted, host.driver.visible_gpus.value_or(0));
  } else if (!host.driver.init_error) {
    select_without_cuda(session, wanted, host);
  }
  probe_sensors(session, host.devices, wanted.confirm_slowdowns, wanted.for_keeping);
}

/// A snapshot that says where it was taken, and nothing else yet.
inline snapshot begin_snapshot() {
  snapshot host;
  host.host = host_name();
  host.rank = job_rank();
  host.environment = probe_environment();
  return host;
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
