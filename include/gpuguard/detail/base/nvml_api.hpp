// The part of NVML that gpuguard calls.

#pragma once

#include <array>
#include <optional>
#include <string>

#include <gpuguard/detail/base/loader.hpp>
#include <gpuguard/detail/base/nvidia_facts.hpp>

// These are declared here because not every toolkit has nvml.h; tests/ checks the declarations against it.

struct nvmlDevice_st;
struct nvmlEventSet_st;
struct nvmlGpmSample_st;

GPUGUARD_DETAIL_BEGIN_INTERNAL

namespace nvml {
using device = nvmlDevice_st*;
using event_set = nvmlEventSet_st*;

inline constexpr int gpu_sensor = 0;
inline constexpr int slowdown_threshold = 1;
inline constexpr int sm_clock = 1;
inline constexpr int peer_reads = 0;
inline constexpr unsigned long long xid_events = 0x8;
inline constexpr unsigned most_nvlinks = 36;

enum class field_id : unsigned {
  none = 0,
  uncorrectable_errors = 4,
  pages_retired_for_single_bits = 29,
  pages_retired_for_double_bits = 30,
  retirement_pending = 31,
  nvlink_state = 165,
  recovery_action = 230
};

struct field {
  field_id id = field_id::none;
  unsigned scope = 0;
  long long taken_at = 0;
  long long latency = 0;
  int type = 0;
  int status = not_supported;
  /// The low half of a value of any integer type.
  int value = 0;
  int high_half = 0;

  [[nodiscard]] std::optional<int> known() const {
    return status == success ? std::optional(value) : std::nullopt;
  }
};

struct margin {
  unsigned version = 0x01000008;
  int celsius = 0;
};

struct process {
  unsigned pid;
  unsigned long long memory;
  std::array<unsigned, 2> instance;
};

struct fabric {
  unsigned version = 0x02000024;
  std::array<unsigned char, 16> cluster{};
  int status = 0;
  unsigned clique = 0;
  unsigned char state = 0;
  unsigned health = 0;
};

struct event {
  device gpu;
  unsigned long long type;
  unsigned long long xid;
  std::array<unsigned, 2> instance;
};

struct utilization {
  unsigned gpu;
  unsigned memory;
};

struct memory {
  unsigned long long total;
  unsigned long long free;
  unsigned long long used;
};

struct temperature {
  unsigned version = 0x0100000C;
  int sensor = gpu_sensor;
  int celsius = 0;
};

struct pci_info {
  std::array<char, 16> short_bus_id;
  std::array<unsigned, 5> numbers;
  std::array<char, 32> bus_id;
};

/// A reading of the counters of GPM, which are NVML's performance metrics.
using counters = nvmlGpmSample_st*;

inline constexpr unsigned sm_activity = 2;
inline constexpr unsigned tensor_activity = 5;
inline constexpr unsigned dram_activity = 10;

struct metric {
  unsigned id = 0;
  int status = not_supported;
  double value = 0;
  std::array<char*, 3> names{};
};

struct metrics {
  unsigned version = 1;
  unsigned count = 0;
  counters earlier = nullptr;
  counters later = nullptr;
  /// NVML's own list has grown from release to release, under one version.
  std::array<metric, 1024> list;
};
}  // namespace nvml

/// NVML, started for as long as this object lives. NVML counts its users, so the application's own use is
/// safe.
class nvml_session {
  template <class... Arguments>
  using function = library_function<nvml::function_not_found, Arguments...>;
  template <class... Arguments>
  using reading = function<nvml::device, Arguments...>;

  shared_library library_ = shared_library::load("libnvidia-ml.so.1");
  int status_ = library_ ? function<>(library_, "nvmlInit_v2")() : nvml::library_not_found;
  bool stays_started_ = false;

 public:
  __attribute__((cold)) nvml_session() = default;
  nvml_session(const nvml_session&) = delete;
  nvml_session& operator=(const nvml_session&) = delete;
  ~nvml_session() {
    if (status_ == nvml::success && !stays_started_) function<>(library_, "nvmlShutdown")();
  }

  [[nodiscard]] int status() const { return status_; }

  /// Shutting down takes milliseconds, and frees nothing that a process running CUDA would miss.
  void stay_started() { stays_started_ = true; }

  /// Empty if NVML cannot tell.
  [[nodiscard]] std::string model_of(nvml::device gpu) const {
    std::array<char, 96> text{};
    return name(gpu, text.data(), static_cast<unsigned>(text.size()) - 1) == nvml::success ? text.data() : "";
  }

  [[nodiscard]] bool is_partitioned(nvml::device card) const {
    unsigned current = 0;
    unsigned pending = 0;
    return mig_mode(card, &current, &pending) == nvml::success && current != 0;
  }

  function<unsigned*> count{library_, "nvmlDeviceGetCount_v2"};
  function<unsigned, nvml::device*> by_index{library_, "nvmlDeviceGetHandleByIndex_v2"};
  function<const char*, nvml::device*> by_uuid{library_, "nvmlDeviceGetHandleByUUID"};
  function<const char*, nvml::device*> by_bus_id{library_, "nvmlDeviceGetHandleByPciBusId_v2"};

  reading<nvml::device*> mig_parent{library_, "nvmlDeviceGetDeviceHandleFromMigDeviceHandle"};
  reading<char*, unsigned> name{library_, "nvmlDeviceGetName"};
  reading<char*, unsigned> uuid{library_, "nvmlDeviceGetUUID"};
  reading<nvml::pci_info*> pci_info{library_, "nvmlDeviceGetPciInfo_v3"};
  reading<int*, int*> capability{library_, "nvmlDeviceGetCudaComputeCapability"};
  reading<unsigned*, unsigned*> mig_mode{library_, "nvmlDeviceGetMigMode"};

  reading<unsigned long long*> event_reasons{library_, "nvmlDeviceGetCurrentClocksEventReasons",
                                             "nvmlDeviceGetCurrentClocksThrottleReasons"};
  reading<nvml::temperature*> temperature{library_, "nvmlDeviceGetTemperatureV"};
  reading<int, unsigned*> old_temperature{library_, "nvmlDeviceGetTemperature"};
  reading<int, unsigned*> temperature_threshold{library_, "nvmlDeviceGetTemperatureThreshold"};
  reading<int, unsigned*> clock{library_, "nvmlDeviceGetClockInfo"};
  reading<int, unsigned*> max_clock{library_, "nvmlDeviceGetMaxClockInfo"};
  reading<int, unsigned*> default_clock{library_, "nvmlDeviceGetDefaultApplicationsClock"};
  reading<nvml::utilization*> utilization{library_, "nvmlDeviceGetUtilizationRates"};
  reading<unsigned*> power_limit{library_, "nvmlDeviceGetEnforcedPowerLimit"};
  reading<unsigned*> default_power_limit{library_, "nvmlDeviceGetPowerManagementDefaultLimit"};

  reading<nvml::memory*> memory{library_, "nvmlDeviceGetMemoryInfo"};
  reading<unsigned*, unsigned*, unsigned*, unsigned*> remapped_rows{library_, "nvmlDeviceGetRemappedRows"};

  reading<unsigned*> link_generation{library_, "nvmlDeviceGetCurrPcieLinkGeneration"};
  reading<unsigned*> max_link_generation{library_, "nvmlDeviceGetMaxPcieLinkGeneration"};
  reading<unsigned*> gpu_max_link_generation{library_, "nvmlDeviceGetGpuMaxPcieLinkGeneration"};
  reading<unsigned*> link_width{library_, "nvmlDeviceGetCurrPcieLinkWidth"};
  reading<unsigned*> max_link_width{library_, "nvmlDeviceGetMaxPcieLinkWidth"};
  reading<unsigned*> chip_to_chip{library_, "nvmlDeviceGetC2cModeInfoV"};
  reading<nvml::margin*> thermal_margin{library_, "nvmlDeviceGetMarginTemperature"};
  reading<int, nvml::field*> fields{library_, "nvmlDeviceGetFieldValues"};
  reading<unsigned*> unrepairable_memory{library_, "nvmlDeviceGetUnrepairableMemoryFlag_v1"};
  reading<unsigned*> virtualization{library_, "nvmlDeviceGetVirtualizationMode"};
  reading<unsigned*> compute_mode{library_, "nvmlDeviceGetComputeMode"};

  using process_list = reading<unsigned*, nvml::process*>;
  process_list compute_processes{library_, "nvmlDeviceGetComputeRunningProcesses_v3"};
  process_list graphics_processes{library_, "nvmlDeviceGetGraphicsRunningProcesses_v3"};
  process_list mps_processes{library_, "nvmlDeviceGetMPSComputeRunningProcesses_v3"};

  reading<nvml::fabric*> fabric{library_, "nvmlDeviceGetGpuFabricInfoV"};
  reading<nvml::device, int, unsigned*> peer_status{library_, "nvmlDeviceGetP2PStatus"};

  function<nvml::counters*> create_counters{library_, "nvmlGpmSampleAlloc"};
  reading<nvml::counters> read_counters{library_, "nvmlGpmSampleGet"};
  function<nvml::metrics*> metrics_between{library_, "nvmlGpmMetricsGet"};
  function<nvml::counters> free_counters{library_, "nvmlGpmSampleFree"};

  function<nvml::event_set*> create_events{library_, "nvmlEventSetCreate"};
  reading<unsigned long long, nvml::event_set> register_events{library_, "nvmlDeviceRegisterEvents"};
  function<nvml::event_set, nvml::event*, unsigned> next_event{library_, "nvmlEventSetWait_v2"};
  function<nvml::event_set> free_events{library_, "nvmlEventSetFree"};
};

GPUGUARD_DETAIL_END_INTERNAL
