#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <gpuguard/detail/host/driver_probe.hpp>
#include <gpuguard/detail/host/environment_probe.hpp>
#include <gpuguard/detail/host/job_shape.hpp>
#include <gpuguard/detail/host/predicted_devices.hpp>
#include <gpuguard/detail/host/sensor_probe.hpp>
#include <gpuguard/detail/host/watched_thread.hpp>
#include <gpuguard/detail/new_shared.hpp>
#include <gpuguard/detail/process/identity.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct gpu_selection {
  /// Empty: the current device.
  std::vector<int> ordinals;
  bool all = false;
  bool start_cuda = true;
  bool confirm_slowdowns = true;
  /// The snapshot may be saved, so take even the readings that no verdict needs.
  bool for_keeping = true;
  bool read_sensors = true;
  /// Where there are several GPUs, or `is_one_of_several_ranks`.
  bool read_peers = false;
  bool is_one_of_several_ranks = false;
};

inline bool is_selected(const gpu_selection& wanted, int ordinal, int current) {
  return wanted.all || (wanted.ordinals.empty() ? ordinal == current : holds(wanted.ordinals, ordinal));
}

/// CUDA must have started, and see `count` GPUs.
__attribute__((cold)) inline std::vector<device_snapshot> probe_cuda_devices(const gpu_selection& wanted,
                                                                             int count,
                                                                             const context& callers) {
  std::vector<device_snapshot> gpus;
  const int current = device_of(callers);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    if (!is_selected(wanted, ordinal, current)) continue;
    gpus.push_back(probe_cuda_device(ordinal));
    gpus.back().in_use = has_primary_context(ordinal) || (callers.handle != nullptr && ordinal == current);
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
    if (!predicted.exact || is_selected(wanted, ordinal, 0)) host.devices.push_back(std::move(gpu));
    ++ordinal;
  }
}

/// This thread's, for a probe on another.
inline context callers_context() {
  context own;
  // A stuck thread may hold the driver's lock.
  if (may_call_cuda() && shared_until_fork<stuck_threads>().count == 0) driver().context_current(&own.handle);
  return own;
}

/// What a probe has read. Where a sensor never answers, the rest is still worth judging.
struct gpu_readings {
  std::vector<device_snapshot> without_sensors;
  waitable_flag has_listed_gpus;
  /// Its `driver` no longer changes once the GPUs are listed.
  snapshot whole;

  __attribute__((cold)) void read(const gpu_selection& wanted, const context& callers) {
    std::optional<nvml_session> session;
    if (wanted.read_sensors || !wanted.start_cuda) session.emplace();
    whole.driver = probe_driver(session ? &*session : nullptr, wanted.start_cuda);
    if (whole.driver.init_error == cu::success) {
      if (session) session->stay_started();
      whole.devices = probe_cuda_devices(wanted, whole.driver.visible_gpus.value_or(0), callers);
      std::optional<int>& fault = whole.driver.context_error = lasting_error_of(callers);
      for (const device_snapshot& gpu : whole.devices)
        fault = fault ? fault : lasting_error_on(gpu.ordinal.value_or(0));
    } else if (!whole.driver.init_error) {
      select_without_cuda(*session, wanted, whole);
    }
    // Under a mask, a lost GPU that leaves the job its own is another job's.
    const char* mask = std::getenv("CUDA_VISIBLE_DEVICES");
    const bool is_masked =
        mask != nullptr && whole.driver.visible_gpus >= static_cast<int>(mask_entries(mask).size());
    if (session && !is_masked && whole.driver.physical_gpus > whole.driver.visible_gpus) {
      whole.driver.lost_gpus = count_lost_gpus(*session, *whole.driver.physical_gpus);
    }
    if (session && whole.driver.physical_gpus > whole.driver.visible_gpus)
      whole.driver.mig_gpus = count_mig_gpus(*session, *whole.driver.physical_gpus);
    without_sensors = std::vector(whole.devices);
    has_listed_gpus.raise();
    const bool with_peers =
        wanted.read_peers && (wanted.is_one_of_several_ranks || may_use_several_gpus(whole));
    if (wanted.read_sensors)
      probe_sensors(*session, whole.devices, wanted.confirm_slowdowns, wanted.for_keeping, with_peers);
  }
};

/// Fills in the driver and the chosen GPUs. NVML is slow to start, so the caller can use the time
/// `meanwhile`.
__attribute__((cold)) inline void probe_gpus(const gpu_selection& wanted, std::chrono::milliseconds timeout,
                                             snapshot& host, const std::function<void()>& meanwhile = {}) {
  const auto readings = new_shared<gpu_readings>();
  const context callers = wanted.start_cuda ? callers_context() : context();
  driver_snapshot stuck;
  const bool finished = probe_with_deadline(
      timeout, [=] { readings->read(wanted, callers); }, stuck, meanwhile);
  if (finished || readings->has_listed_gpus.raised()) {
    host.driver = readings->whole.driver;
    host.devices = std::move(finished ? readings->whole.devices : readings->without_sensors);
  }
  host.driver.stuck_call = stuck.stuck_call;
  host.driver.stuck_for = stuck.stuck_for;
}

/// A snapshot that says where it was taken, and nothing else yet.
inline snapshot begin_snapshot() {
  snapshot host;
  host.host = host_name();
  host.rank = job_rank();
  host.environment.emplace(probe_environment());
  return host;
}

GPUGUARD_DETAIL_END_INTERNAL
