#pragma once

#include <unistd.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/driver/event.hpp>
#include <gpuguard/detail/driver/nvml_api.hpp>
#include <gpuguard/detail/process/process_state.hpp>
#include <gpuguard/detail/system/files.hpp>
#include <gpuguard/detail/system/kernel_module.hpp>
#include <gpuguard/host/snapshot.hpp>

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

/// Of a GPU's primary context, if that is running.
inline std::optional<int> lasting_error_on(int device) {
  context primary;
  if (!has_primary_context(device) || driver().primary_context_retain(&primary.handle, device) != cu::success)
    return std::nullopt;
  const std::optional<int> fault = lasting_error_of(primary);
  driver().primary_context_release(device);
  return fault;
}

inline std::string uuid_text(const cudaUUID_t& uuid) {
  std::string text = "GPU";
  for (std::size_t i = 0; i < sizeof uuid.bytes; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += hex(static_cast<unsigned char>(uuid.bytes[i]), 2);
  }
  return text;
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

GPUGUARD_DETAIL_END_INTERNAL
