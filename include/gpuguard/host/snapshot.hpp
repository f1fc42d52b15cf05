#pragma once

// What the probes read, as plain data. An empty optional or string means "not known".
// docs/doctor.md describes each field.

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/host/compute_capability.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_RELEASE {

struct driver_snapshot {
  std::optional<int> init_error;
  /// False after a preflight that was asked not to start CUDA.
  bool cuda_started = true;
  std::optional<bool> found;
  std::string load_error;
  std::string path;
  std::optional<int> cuda_version;
  std::optional<int> runtime_version;
  std::string kernel_module_version;
  std::optional<bool> device_nodes_usable;
  std::optional<int> physical_gpus;
  std::optional<int> visible_gpus;
  std::optional<int> nvml_error;
  bool forked = false;
};

struct device_sample {
  std::chrono::milliseconds at{0};
  std::optional<std::uint64_t> clock_event_reasons;
  std::optional<int> temperature_c;
  std::optional<int> sm_clock_mhz;
  std::optional<int> utilization_percent;
};

struct pcie_snapshot {
  std::optional<int> generation;
  std::optional<int> max_generation;
  std::optional<int> gpu_max_generation;
  std::optional<int> width;
  std::optional<int> max_width;
  std::optional<int> gpu_max_width;
  bool under_load = false;
  /// The GPU reaches its CPU over NVLink-C2C, so PCIe carries no data.
  bool bypassed = false;
  /// The best that a load test saw, from and to pinned memory.
  std::optional<double> upload_bytes_per_second;
  std::optional<double> download_bytes_per_second;
};

struct device_snapshot {
  std::optional<int> ordinal;
  std::string name;
  std::string uuid;
  std::string pci_bus_id;
  std::optional<compute_capability> capability;
  /// One of several GPUs that CUDA might give the application; only starting CUDA would tell which.
  bool candidate = false;
  std::optional<int> nvml_error;
  std::optional<int> max_sm_clock_mhz;
  std::optional<int> default_sm_clock_mhz;
  std::optional<int> slowdown_temperature_c;
  std::optional<double> power_limit_w;
  std::optional<double> default_power_limit_w;
  std::optional<bool> remap_pending;
  std::optional<bool> remap_failed;
  std::optional<std::uint64_t> free_memory_bytes;
  std::optional<std::uint64_t> total_memory_bytes;
  pcie_snapshot pcie;
  std::vector<device_sample> samples;
  /// How long a load test ran, and why it could not load this GPU.
  std::optional<std::chrono::milliseconds> load_time;
  std::string load_error;
  /// The error came from the built-in load, after it had begun to run.
  bool failed_under_load = false;
};

/// `count` fat-binary containers that were built alike. A container is usually one source file.
struct container_group {
  std::vector<std::string> targets;
  std::uint64_t count = 1;
  std::string ptx_isa;
  std::uint64_t ptx_bytes = 0;
  bool debug = false;
  bool zstd = false;
  /// Small enough to hold no kernel, and could not be unpacked to tell.
  bool maybe_empty = false;
};

struct module_snapshot {
  std::string path;
  bool executable = false;
  std::vector<container_group> containers;
  /// The CUDA major version of the runtime that it links, times 1000.
  std::optional<int> runtime_version;
  /// Why the file could not be read to its end.
  std::string error;
};

struct cudnn_library {
  std::string name;
  /// Empty if the loader would not find it.
  std::string path;
  std::optional<int> version;
  /// Why the file that the loader would find cannot load.
  std::string error;
  /// Something it imports from the other cuDNN libraries that they do not have.
  std::string unresolved_symbol;
  /// Only some operations need it.
  bool optional = false;
};

struct cudnn_snapshot {
  std::optional<bool> installed;
  std::optional<bool> loaded_by_app;
  std::optional<int> compiled_version;
  std::optional<int> loaded_version;
  std::string path;
  /// Of the file at `path`, which only forwards to the others. The patch level is not known.
  std::optional<int> front_version;
  std::vector<cudnn_library> libraries;
  std::vector<std::string> searched;
  std::string needed_by;
  std::string framework;
};

struct benchmark_mode_snapshot {
  /// False where the snapshot was taken from outside the application.
  bool observable = true;
  std::string source;
  std::optional<bool> enabled;
  bool deterministic = false;
};

struct libtorch_state {
  std::optional<bool> built_with_cuda;
  std::optional<bool> built_with_cudnn;
  std::optional<bool> cudnn_enabled;
  bool benchmark_mode = false;
  /// cuDNN's switch, or the one for all algorithms.
  bool deterministic = false;
};

struct snapshot {
  std::string host;
  std::optional<int> rank;
  /// The devices are imagined: files are being judged against a compute capability alone.
  bool files_only = false;
  driver_snapshot driver;
  std::vector<device_snapshot> devices;
  std::optional<std::vector<module_snapshot>> modules;
  std::optional<cudnn_snapshot> cudnn;
  /// Further installs, where the files that were read would not all load the same one.
  std::vector<cudnn_snapshot> other_cudnn;
  benchmark_mode_snapshot benchmark_mode;
  std::optional<std::map<std::string, std::string>> environment;
  /// Only where the application asked for it, through <gpuguard/torch.hpp>.
  std::optional<libtorch_state> libtorch;
};

}}  // namespace gpuguard::GPUGUARD_DETAIL_RELEASE
