// NVIDIA's status codes, library names, variables and releases, as plain data.

#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/base/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The `CUresult` values that gpuguard tells apart. `driver_too_old` is the runtime's own.
namespace cu {
inline constexpr int success = 0;
inline constexpr int invalid_value = 1;
inline constexpr int out_of_memory = 2;
inline constexpr int not_initialized = 3;
inline constexpr int deinitialized = 4;
inline constexpr int stub_library = 34;
inline constexpr int driver_too_old = 35;
inline constexpr int devices_unavailable = 46;
inline constexpr int no_device = 100;
inline constexpr int invalid_device = 101;
inline constexpr int invalid_context = 201;
inline constexpr int operating_system = 304;
inline constexpr int not_found = 500;
inline constexpr int not_ready = 600;
inline constexpr int context_is_destroyed = 709;
inline constexpr int not_supported = 801;
inline constexpr int system_not_ready = 802;
inline constexpr int system_driver_mismatch = 803;
inline constexpr int compat_not_supported = 804;
inline constexpr int mps_connection_failed = 805;
inline constexpr int mps_rpc_failure = 806;
inline constexpr int mps_server_not_ready = 807;
inline constexpr int mps_max_clients = 808;
inline constexpr int mps_max_connections = 809;

inline constexpr int ecc_uncorrectable = 214;
inline constexpr int nvlink_uncorrectable = 220;
inline constexpr int illegal_address = 700;
inline constexpr int launch_timeout = 702;
inline constexpr int failed_assert = 710;
inline constexpr int hardware_stack_error = 714;
inline constexpr int launch_failed = 719;

constexpr bool is_hardware_fault(int code) {
  return code == ecc_uncorrectable || code == nvlink_uncorrectable;
}

/// Whether every later call in the context fails with it too.
constexpr bool is_lasting(int code) {
  return is_hardware_fault(code) || code == illegal_address || code == launch_timeout ||
         code == failed_assert || (code >= hardware_stack_error && code <= launch_failed);
}

inline constexpr int attribute_clock_khz = 13;
inline constexpr int attribute_processors = 16;
inline constexpr int attribute_memory_clock_khz = 36;
inline constexpr int attribute_memory_bus_bits = 37;
inline constexpr int attribute_major = 75;
inline constexpr int attribute_minor = 76;
inline constexpr int attribute_host_page_tables = 100;
inline constexpr int capture_mode_relaxed = 2;
inline constexpr unsigned event_disable_timing = 2;
inline constexpr unsigned event_record_external = 1;
inline constexpr unsigned stream_non_blocking = 1;
inline constexpr unsigned host_portable = 1;
inline constexpr unsigned host_mapped = 2;
inline constexpr unsigned replace_dependencies = 1;
inline constexpr unsigned user_object_no_sync = 1;
inline constexpr unsigned user_object_move = 1;
inline constexpr int pointer_memory_type = 2;
inline constexpr int pointer_buffer_id = 7;
inline constexpr int pointer_is_managed = 8;
inline constexpr unsigned memory_type_host = 1;
}  // namespace cu

/// NVML's statuses, and its reasons for holding a clock down.
namespace nvml {
inline constexpr int success = 0;
inline constexpr int not_supported = 3;
inline constexpr int no_permission = 4;
inline constexpr int not_found = 6;

inline constexpr int driver_not_loaded = 9;
inline constexpr int library_not_found = 12;
inline constexpr int function_not_found = 13;
inline constexpr int gpu_is_lost = 15;
inline constexpr int reset_required = 16;
inline constexpr int version_mismatch = 18;
inline constexpr int unknown_error = 999;

inline constexpr int compute_prohibited = 2;
inline constexpr int compute_exclusive = 3;

inline constexpr int fabric_completed = 3;

inline constexpr int recover_by_reset = 1;
inline constexpr int recover_by_reboot = 2;
inline constexpr int recover_by_draining_peers = 3;
inline constexpr int recover_by_drain_and_reset = 4;
inline constexpr int recover_imex = 5;
inline constexpr int recover_by_bus_reset = 6;
inline constexpr int recover_by_system_reboot = 7;

inline constexpr unsigned long long gpu_idle = 0x1;
inline constexpr unsigned long long clocks_setting = 0x2;
inline constexpr unsigned long long power_cap = 0x4;
inline constexpr unsigned long long hardware_slowdown = 0x8;
inline constexpr unsigned long long software_thermal = 0x20;
inline constexpr unsigned long long hardware_thermal = 0x40;
inline constexpr unsigned long long power_brake = 0x80;
inline constexpr unsigned long long any_thermal = software_thermal | hardware_thermal;
inline constexpr unsigned long long any_slowdown = any_thermal | hardware_slowdown | power_brake;
}  // namespace nvml

/// From this use on, a card should be at its working clocks, and its link awake.
inline constexpr int busy_percent = 90;

/// A slowdown "lasts" when it shows in this many samples, spread over this long.
inline constexpr int lasting_samples = 3;
inline constexpr std::chrono::milliseconds lasting_time{1000};

/// "libcudnn" from "/lib/libcudnn.so.9", and from the renamed copies in wheels: "libcudnn-1a2b3c4d.so.9".
inline std::string_view library_stem(std::string_view path) {
  const std::string_view name = file_name(path);
  const std::string_view stem = name.substr(0, name.find('.'));
  const std::size_t dash = stem.rfind('-');
  const bool hashed = dash != std::string_view::npos && stem.size() - dash > 8 &&
                      parse_integer<std::uint64_t>(stem.substr(dash + 1), 16);
  return hashed ? stem.substr(0, dash) : stem;
}

inline bool is_pytorch(std::string_view path) { return starts_with(file_name(path), "libtorch"); }

/// These come with the driver, whatever the application brings.
inline bool is_part_of_driver(std::string_view stem) {
  return stem == "libcuda" || starts_with(stem, "libnvidia-") || stem == "libcudadebugger" ||
         stem == "libnvoptix" || stem == "libnvcuvid";
}

/// Some packages ship a build for each CUDA version, such as libx_cuda118.so and libx_cuda128.so, and load
/// one.
/// This is what their paths share; empty for any other file.
inline std::string_view family_of_builds(std::string_view path) {
  const std::size_t tag = path.rfind("_cuda1");
  return tag == std::string_view::npos || contains(path.substr(tag), "/") ? "" : path.substr(0, tag + 5);
}

inline bool are_alternative_builds(std::string_view path, std::string_view other) {
  const std::string_view family = family_of_builds(path);
  return !family.empty() && other != path && starts_with(other, family);
}

/// NVIDIA's libraries pick their kernels at run time, so their fat binaries say nothing of what will run.
__attribute__((cold)) inline bool is_nvidia_library(std::string_view path) {
  std::string_view stem = library_stem(path);
  if (!contains(file_name(path), ".so") && !contains(file_name(path), ".a")) return false;
  stem = stem.substr(0, stem.find("_static"));
  for (const std::string_view family :
       {"libnvidia-", "libnvrtc-", "libcudnn_ops", "libcudnn_cnn", "libcudnn_adv", "libcudnn_engines_",
        "libnvinfer_", "libnvshmem_", "nvshmem_", "libnvperf_", "libcufile_", "libcudss_"}) {
    if (starts_with(stem, family)) return true;
  }
  constexpr std::string_view names =
      " libcuda libcudart libcudadevrt libcudadebugger libnvoptix libnvcuvid libcupti "
      "libcheckpoint libpcsamplingutil"
      " libcublas libcublasLt libcublasmp libnvblas libcudnn libcudnn_graph libcudnn_heuristic libcudnn_ext"
      " libcufft libcufftw libcufftMp libcurand libcusolver libcusolverMg libcusolverMp libcusparse "
      "libcusparseLt"
      " libcudss libcutensor libcutensorMg libcustatevec libcutensornet libcufile libnccl libnvshmem "
      "libnvcomp libnvinfer"
      " libnvjpeg libnvjpeg2k libnvrtc libnvJitLink libnvfatbin libnvvm libnppc libnppial libnppicc "
      "libnppidei libnppif"
      " libnppig libnppim libnppist libnppisu libnppitc libnpps libToolsInjection64 libcuda_injection ";
  return contains(names, cat(" ", stem, " "));
}

/// The variables that CUDA, cuDNN and NVIDIA's container runtime obey.
inline std::vector<std::string> cuda_variable_names() {
  return split(
      "CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER CUDA_LAUNCH_BLOCKING CUDA_MODULE_LOADING "
      "CUDA_MODULE_DATA_LOADING "
      "CUDA_FORCE_PTX_JIT CUDA_FORCE_JIT CUDA_DISABLE_PTX_JIT CUDA_DISABLE_JIT CUDA_CACHE_DISABLE "
      "CUDA_CACHE_PATH "
      "CUDA_CACHE_MAXSIZE CUDA_DEVICE_MAX_CONNECTIONS CUDA_DEVICE_MAX_COPY_CONNECTIONS "
      "CUDA_MANAGED_FORCE_DEVICE_ALLOC "
      "CUDA_AUTO_BOOST CUDA_MPS_ACTIVE_THREAD_PERCENTAGE CUDA_MPS_PIPE_DIRECTORY CUDNN_LIB_CONFIG "
      "NVIDIA_VISIBLE_DEVICES NVIDIA_DRIVER_CAPABILITIES NVIDIA_TF32_OVERRIDE",
      " ");
}

/// The variable that `name` is, or is a misspelling of; empty if neither.
__attribute__((cold)) inline std::string intended_cuda_variable(std::string_view name) {
  static const auto* const known = new std::vector<std::string>(cuda_variable_names());
  if (holds(*known, name)) return std::string(name);
  // Scripts keep copies under names like _CUDA_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES_0.
  if (name.empty() || name.front() == '_' || (name.back() >= '0' && name.back() <= '9')) return "";

  const std::string lowered = lower_case(name);
  std::string closest;
  int least = 3;
  for (const std::string& candidate : *known) {
    const std::string wanted = lower_case(candidate);
    const int distance = typing_distance(lowered, wanted);
    // Two slips in the first word make another vendor's variable, such as MUSA_VISIBLE_DEVICES.
    const bool same_family = lowered.compare(0, 3, wanted, 0, 3) == 0;
    if (distance < least && (distance <= 1 || same_family)) {
      least = distance;
      closest = candidate;
    }
  }
  return closest;
}

inline int encode_cudnn_version(int major, int minor, int patch) {
  return major * (major >= 9 ? 10000 : 1000) + minor * 100 + patch;
}
inline int cudnn_major(int version) { return version / (version >= 10000 ? 10000 : 1000); }
inline int cudnn_minor(int version) { return version % (version >= 10000 ? 10000 : 1000) / 100; }
inline std::string cudnn_version_text(int version) {
  return cat(cudnn_major(version), ".", cudnn_minor(version), ".", version % 100);
}

GPUGUARD_DETAIL_END_INTERNAL
