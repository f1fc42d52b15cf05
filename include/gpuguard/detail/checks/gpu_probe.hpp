// Probes of the driver, and of the GPUs that the program will use.

#pragma once

#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/snapshot.hpp>

#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/events.hpp>
#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/nvml_api.hpp>
#include <gpuguard/detail/base/process_state.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/sysfs.hpp>
#include <gpuguard/detail/checks/findings.hpp>
#include <gpuguard/detail/checks/host_probe.hpp>
#include <gpuguard/detail/checks/sensor_probe.hpp>
#include <gpuguard/detail/checks/watched_thread.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Starts the driver if asked to, but creates no context. `session` may be null.
__attribute__((cold)) inline driver_snapshot probe_driver(const nvml_session* session, bool start_cuda) {
  driver_snapshot state;
  const driver_api& api = driver();
  state.cuda_started = start_cuda;
  state.found = static_cast<bool>(api.library);
  state.load_error = api.library.load_error();
  state.path = real_path(api.library.path());
  state.kernel_module_version = kernel_module_version();
  // WSL2 has /dev/dxg in place of NVIDIA's own nodes.
  state.wsl = ::access("/dev/dxg", F_OK) == 0;
  state.device_nodes_usable =
      ::access("/dev/nvidiactl", R_OK | W_OK) == 0 || ::access("/dev/dxg", R_OK | W_OK) == 0;
  if (session != nullptr) state.nvml_error = session->status();
  unsigned cards = 0;
  if (state.nvml_error == nvml::success && session->count(&cards) == nvml::success) {
    state.physical_gpus = static_cast<int>(cards);
  }

  state.forked = process().forked_after_cuda;
  if (!api.library || state.forked) {
    state.init_error = state.forked ? cu::not_initialized : cu::driver_too_old;
    return state;
  }
  int version = 0;
  const int version_status = api.version(&version);
  if (version_status == cu::success) state.cuda_version = version;
  if (version_status == cu::stub_library) state.init_error = version_status;
  if (!start_cuda) return state;

  state.init_error = api.init(0);
  if (state.init_error != cu::success) return state;
  note_cuda_started();
  int visible = 0;
  if (api.device_count(&visible) == cu::success) state.visible_gpus = visible;
  return state;
}

inline int count_lost_gpus(const nvml_session& session, int cards) {
  int lost = 0;
  for (unsigned i = 0; i < static_cast<unsigned>(cards); ++i) {
    nvml::device handle = nullptr;
    if (session.by_index(i, &handle) == nvml::gpu_is_lost) ++lost;
  }
  return lost;
}

inline int count_mig_gpus(const nvml_session& session, int cards) {
  int partitioned = 0;
  for (unsigned i = 0; i < static_cast<unsigned>(cards); ++i) {
    nvml::device handle = nullptr;
    if (session.by_index(i, &handle) == nvml::success && session.is_partitioned(handle)) ++partitioned;
  }
  return partitioned;
}

/// The device of `own`, which is a thread's current context. Without one the runtime would use device 0.
inline int device_of(const context& own) {
  if (own.handle == nullptr) return 0;
  const context_scope current(own);
  int device = 0;
  return driver().context_device(&device) == cu::success ? device : 0;
}

/// The fault that has spoilt a context, if one has.
inline std::optional<int> lasting_error_of(context asked) {
  if (asked.handle == nullptr || driver().context_id(asked.handle, &asked.id) != cu::success)
    return std::nullopt;
  const context_scope current(asked);
  const capture_safe_scope capture_safe;
  shared_event event;
  int code = make_event(asked, cu::event_disable_timing, event).code;
  if (code == cu::success) code = driver().event_query(event.get());
  return cu::is_lasting(code) ? std::optional(code) : std::nullopt;
}

/// It asks the GPU's primary context, if that is running.
inline std::optional<int> lasting_error_on(int device) {
  context primary;
  if (!has_primary_context(device) || driver().primary_context_retain(&primary.handle, device) != cu::success)
    return std::nullopt;
  const std::optional<int> fault = lasting_error_of(primary);
  driver().primary_context_release(device);
  return fault;
}

__attribute__((cold)) inline device_snapshot probe_cuda_device(int ordinal) {
  const driver_api& api = driver();
  device_snapshot gpu;
  gpu.ordinal = ordinal;
  int device = 0;
  if (api.device_get(&device, ordinal) != cu::success) return gpu;

  std::array<char, 256> text{};
  constexpr int room = 255;
  if (api.device_name(text.data(), room, device) == cu::success) gpu.name = text.data();
  if (api.device_bus_id(text.data(), room, device) == cu::success) gpu.pci_bus_id = text.data();
  cudaUUID_t uuid{};
  if (api.device_uuid(&uuid, device) == cu::success) gpu.uuid = uuid_text(uuid);
  compute_capability capability;
  if (api.device_attribute(&capability.major, cu::attribute_major, device) == cu::success &&
      api.device_attribute(&capability.minor, cu::attribute_minor, device) == cu::success) {
    gpu.capability = capability;
  }
  return gpu;
}

// Works out from NVML and the environment which GPUs CUDA would offer, without starting it.

struct predicted_devices {
  /// They are in CUDA's order if `exact`. Otherwise they are all the GPUs that it might offer.
  std::vector<device_snapshot> gpus;
  bool exact = true;
  std::optional<int> count;
};

__attribute__((cold)) inline device_snapshot identify_by_nvml(const nvml_session& session,
                                                              nvml::device handle) {
  device_snapshot gpu;
  std::array<char, 96> text{};
  constexpr unsigned room = 95;
  gpu.name = session.model_of(handle);
  if (session.uuid(handle, text.data(), room) == nvml::success) gpu.uuid = text.data();
  nvml::device card = nullptr;
  if (session.mig_parent(handle, &card) != nvml::success) card = handle;
  nvml::pci_info pci{};
  if (session.pci_info(card, &pci) == nvml::success) gpu.pci_bus_id = pci.short_bus_id.data();
  compute_capability capability;
  if (session.capability(card, &capability.major, &capability.minor) == nvml::success) {
    gpu.capability = capability;
  }
  return gpu;
}

/// Up to the first empty one.
inline std::vector<std::string> mask_entries(std::string_view mask) {
  return split(mask.substr(0, cat(",", mask).find(",,")), ",");
}

/// CUDA reads a position as `strtol` does: it passes over blanks and a sign, and ignores what follows.
inline std::optional<std::size_t> position_in_mask_entry(const std::string& entry) {
  char* end = nullptr;
  const long position = std::strtol(entry.c_str(), &end, 10);
  if (end == entry.c_str() || position < 0) return std::nullopt;
  return static_cast<std::size_t>(position);
}

/// The GPU that one entry of CUDA_VISIBLE_DEVICES names: a position, or the start of a UUID.
__attribute__((cold)) inline std::optional<device_snapshot> device_for_mask_entry(
    const nvml_session& session, const std::vector<device_snapshot>& cards, const std::string& entry) {
  if (const auto position = position_in_mask_entry(entry)) {
    if (*position < cards.size()) return cards[*position];
    return std::nullopt;
  }
  const auto named = [&](const device_snapshot& card) { return starts_with(card.uuid, entry); };
  if (starts_with(entry, "GPU-") && std::count_if(cards.begin(), cards.end(), named) == 1) {
    return *std::find_if(cards.begin(), cards.end(), named);
  }
  nvml::device instance = nullptr;
  if (starts_with(entry, "MIG-") && session.by_uuid(entry.c_str(), &instance) == nvml::success) {
    return identify_by_nvml(session, instance);
  }
  return std::nullopt;
}

__attribute__((cold)) inline predicted_devices predict_devices(const nvml_session& session, int card_count) {
  std::vector<device_snapshot> cards;
  bool partitioned = false;
  for (unsigned i = 0; i < static_cast<unsigned>(card_count); ++i) {
    nvml::device handle = nullptr;
    // CUDA passes over a card that the process may not open, too.
    if (session.by_index(i, &handle) != nvml::success) continue;
    cards.push_back(identify_by_nvml(session, handle));
    partitioned = partitioned || session.is_partitioned(handle);
  }
  stdx::stable_sort(cards, [](const auto& a, const auto& b) { return a.pci_bus_id < b.pci_bus_id; });
  // CUDA's default order is "fastest first, the rest unspecified".
  const bool positions_known =
      !partitioned && (cards.size() <= 1 || setting("CUDA_DEVICE_ORDER") == "PCI_BUS_ID");

  predicted_devices predicted;
  bool by_position = true;
  const char* mask = std::getenv("CUDA_VISIBLE_DEVICES");
  if (mask != nullptr) {
    by_position = false;
    for (const std::string& entry : mask_entries(mask)) {
      auto gpu = device_for_mask_entry(session, cards, std::string(trim(entry)));
      // Under MIG, positions count instances, of which there may be more than cards.
      if (gpu || partitioned) by_position = by_position || position_in_mask_entry(entry);
      // CUDA ignores everything from the first entry that it cannot use.
      if (!gpu) break;
      const auto is_same = [&gpu](const device_snapshot& earlier) { return earlier.uuid == gpu->uuid; };
      // A GPU that is named twice makes CUDA refuse the whole mask.
      if (stdx::any_of(predicted.gpus, is_same)) return {{}, true, 0};
      predicted.gpus.push_back(std::move(*gpu));
    }
  }
  if (!partitioned || !by_position)
    predicted.count = static_cast<int>((mask != nullptr ? predicted.gpus : cards).size());
  predicted.exact = positions_known || !by_position;
  if (mask == nullptr || !predicted.exact) predicted.gpus = std::move(cards);
  return predicted;
}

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
  const auto readings = stdx::make_shared<gpu_readings>();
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
