// What the start-up checks know of a host. Probes fill it, and rules judge it.

#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/base/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

struct compute_capability {
  int major = 0;
  int minor = 0;

  /// As in `sm_90`: 90.
  [[nodiscard]] constexpr int number() const noexcept { return major * 10 + minor; }

  friend constexpr bool operator==(compute_capability a, compute_capability b) noexcept {
    return a.number() == b.number();
  }
  friend constexpr bool operator!=(compute_capability a, compute_capability b) noexcept { return !(a == b); }
};

GPUGUARD_DETAIL_API std::string to_string(compute_capability capability);

/// Reads "9.0", "90", "sm_90" or "compute_90". A final `a` or `f` names the same GPU.
[[nodiscard]] GPUGUARD_DETAIL_API std::optional<compute_capability> parse_compute_capability(
    std::string_view text);

// What the probes read, as plain data. An empty optional or string means "not known".
// docs/doctor.md describes each field.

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
  /// A call into the driver or NVML that was given up, and after how long.
  std::string stuck_call = {};
  std::optional<std::chrono::milliseconds> stuck_for = {};
  /// A fault, such as an illegal address, after which a context of this process runs nothing more.
  std::optional<int> context_error = {};
  /// GPUs that NVML counts but cannot reach. Read only where CUDA has not listed them all.
  int lost_gpus = 0;
  /// GPUs that have MIG switched on. Read only where CUDA has not listed them all.
  int mig_gpus = 0;
  /// The GPU is reached through WSL2's /dev/dxg.
  std::optional<bool> wsl = {};
};

struct device_sample {
  std::chrono::milliseconds at{0};
  std::optional<std::uint64_t> clock_event_reasons;
  std::optional<int> temperature_c;
  std::optional<int> sm_clock_mhz;
  std::optional<int> utilization_percent;
  /// Degrees left before the nearest slowdown.
  std::optional<int> thermal_margin_c = {};
  /// The share of the time since the sample before in which the SMs, the tensor cores and the memory were
  /// active. Only a recording has them, from Hopper on.
  std::optional<int> sm_percent = {};
  std::optional<int> tensor_percent = {};
  std::optional<int> dram_percent = {};
};

/// A process's memory on one GPU, over a stretch of time.
struct memory_sample {
  std::chrono::nanoseconds start{0};
  std::chrono::nanoseconds end{0};
  /// The least and the most that the program had in use. A pool's idle cache is not in use.
  std::uint64_t least = 0;
  std::uint64_t most = 0;
  /// At the end: its allocations with the pools' caches, and NVML's figure for it, which is 0 if not known.
  std::uint64_t reserved = 0;
  std::uint64_t held = 0;
};

/// The steps within a stretch of a run, and their time without the pauses between them.
struct pace_sample {
  std::chrono::nanoseconds start{0};
  std::chrono::nanoseconds end{0};
  std::chrono::nanoseconds time{0};
  std::uint64_t steps = 0;
};

/// A mean step at first and lately, and when it began to grow.
struct pace_change {
  std::chrono::nanoseconds since{0};
  std::chrono::nanoseconds before{0};
  std::chrono::nanoseconds after{0};
  bool is_gradual = false;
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
  /// Of the bridge above the card.
  std::optional<int> slot_max_width = {};
};

/// How one GPU reaches the others. Read only for a job that has several.
struct peer_snapshot {
  std::optional<int> nvlinks;
  /// The most that a GPU of the same model has in this host. Read only where a link is down.
  std::optional<int> nvlinks_of_like_gpus;
  std::optional<int> fabric_state;
  std::optional<int> fabric_error;
  bool fabric_degraded = false;
  /// Another GPU can read its memory, and only over PCIe.
  bool pcie_peer = false;
  /// The kernel's type for its IOMMU group.
  std::string iommu;
  /// What went wrong with a load test's copy to the next GPU.
  std::string copy_error;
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
  /// The boost clock that the card is sold with. A GeForce's maximum lies far above it.
  std::optional<int> rated_sm_clock_mhz = {};
  std::optional<int> recovery_action = {};
  std::optional<bool> unrepairable_memory = {};
  std::optional<bool> retirement_pending = {};
  std::optional<int> retired_pages = {};
  /// Since the driver was loaded.
  std::optional<int> uncorrectable_errors = {};
  std::optional<int> compute_mode = {};
  /// This process has a context on it.
  bool in_use = false;
  /// The least that other programs hold, leaving out displays, MPS and the job's own ranks.
  std::optional<std::uint64_t> others_memory_bytes = {};
  /// Those of them that can be seen. Read only where they matter.
  std::vector<std::string> other_processes = {};
  bool in_virtual_machine = false;
  /// The CPUs of its NUMA node, as Linux lists them, on a host with several.
  std::string near_cpus = {};
  peer_snapshot peers = {};
  /// Only a recording has these two: the number of SMs, and the peak rate of the memory.
  std::optional<int> processors = {};
  std::optional<double> memory_bytes_per_second = {};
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
  /// The Python package that it belongs to.
  std::string package = {};
};

/// One of NVIDIA's shared libraries as the loader takes it, or any CUDA library that two wheels claim.
struct library_snapshot {
  std::string name;
  /// Empty if the loader would not find it.
  std::string path;
  std::string needed_by;
  /// The program, or PyTorch, cannot start without it.
  bool essential = false;
  /// It is loaded in the process that took the snapshot.
  bool loaded = false;
  /// LD_LIBRARY_PATH, LD_PRELOAD, RPATH, RUNPATH or "the system's libraries".
  std::string found_through;
  /// The copy that belongs with `needed_by`, where the loader takes another.
  std::string own_copy;
  /// It must be of the same release as `own_copy`, and is not.
  bool other_release = false;
  /// Why the file cannot load.
  std::string error;
  /// What `needed_by` imports from it in vain.
  std::vector<std::string> missing_symbols;
  /// The wheels that list the file as theirs, each as name==version.
  std::vector<std::string> listed_by;
  /// They list it, but it is not on disk.
  bool gone = false;
  /// What pip must install to restore it.
  std::vector<std::string> requirements;
  /// Of a loaded NCCL: 22803 is 2.28.3.
  std::optional<int> version;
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
  /// The CUDA major version that it was built for, times 1000.
  std::optional<int> cuda_version = {};
  /// The cuBLASLt that it loads on demand, if the loader would not find it.
  std::string missing_cublas = {};
  /// `needed_by` is in a wheel that has not been installed, and pip would bring its cuDNN.
  bool left_to_pip = false;
  /// Of the libcudnn.so that `needed_by` links.
  std::optional<int> needed_major = {};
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

struct cpu_snapshot {
  /// The process's affinity mask, as Linux lists CPUs.
  std::string allowed;
  /// What its cpuset would permit.
  std::string available;
  std::optional<int> threads_per_core;
  std::optional<double> quota_cpus;
  /// The job's processes on this host, if its launcher says.
  std::optional<int> local_ranks;
  /// A variable such as OMP_NUM_THREADS keeps thread pools near the quota.
  bool threads_capped = false;
  /// OpenMP is told to bind its threads, which narrows the main thread's mask.
  bool bound_by_openmp = false;
};

struct interconnect_snapshot {
  /// The job's processes on all hosts, if its launcher says.
  std::optional<int> ranks;
  std::optional<std::uint64_t> free_shared_memory_bytes;
  bool rdma_device = false;
  /// Empty where there is no limit, or the process may exceed it.
  std::optional<std::uint64_t> lockable_bytes;
  /// NCCL's debugging switches that are on, each as "NAME in PLACE".
  std::vector<std::string> nccl_switches;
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
  std::vector<library_snapshot> libraries = {};
  /// A file of PyTorch, JAX or ONNX Runtime, if none of them has CUDA.
  std::string framework_without_cuda = {};
  /// How many binaries could be read, in a snapshot of files.
  std::optional<std::uint64_t> files_read = {};
  cpu_snapshot cpu = {};
  interconnect_snapshot interconnect = {};
};

GPUGUARD_DETAIL_END_INTERFACE
