#pragma once

#include <unistd.h>

#include <array>
#include <string>
#include <vector>

#include <gpuguard/detail/driver/driver_api.hpp>
#include <gpuguard/detail/driver/nvml_api.hpp>
#include <gpuguard/detail/process/process_state.hpp>
#include <gpuguard/detail/system/files.hpp>
#include <gpuguard/detail/system/kernel_module.hpp>
#include <gpuguard/host/snapshot.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

/// Starts the driver if asked to, but creates no context.
inline driver_snapshot probe_driver(const nvml_session& session, bool start_cuda) {
  driver_snapshot state;
  const driver_api& api = driver();
  state.cuda_started = start_cuda;
  state.found = static_cast<bool>(api.library);
  state.load_error = api.library.load_error();
  state.path = real_path(api.library.path());
  state.kernel_module_version = kernel_module_version();
  // WSL2 has /dev/dxg in place of NVIDIA's own nodes.
  state.device_nodes_usable =
      ::access("/dev/nvidiactl", R_OK | W_OK) == 0 || ::access("/dev/dxg", R_OK | W_OK) == 0;
  state.nvml_error = session.status();
  unsigned cards = 0;
  if (session.status() == nvml::success && session.count(&cards) == nvml::success) {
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

/// The device of this thread's context. Without one the runtime would use device 0.
inline int current_device() {
  int device = 0;
  return driver().context_device(&device) == cu::success ? device : 0;
}

inline std::string uuid_text(const cudaUUID_t& uuid) {
  std::string text = "GPU";
  for (std::size_t i = 0; i < sizeof uuid.bytes; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += hex(static_cast<unsigned char>(uuid.bytes[i]), 2);
  }
  return text;
}

inline device_snapshot probe_cuda_device(int ordinal) {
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

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
