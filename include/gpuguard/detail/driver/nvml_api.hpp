#pragma once

#include <array>
#include <optional>

#include <gpuguard/detail/elf/shared_library.hpp>
#include <gpuguard/detail/facts/nvml_codes.hpp>

// Declared here because not every toolkit has nvml.h; tests/ checks the declarations against it.

struct nvmlDevice_st;

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

namespace nvml {
using device = nvmlDevice_st*;

inline constexpr int gpu_sensor = 0;
inline constexpr int slowdown_threshold = 1;
inline constexpr int sm_clock = 1;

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
  nvml_session() = default;
  nvml_session(const nvml_session&) = delete;
  nvml_session& operator=(const nvml_session&) = delete;
  ~nvml_session() {
    if (status_ == nvml::success && !stays_started_) function<>(library_, "nvmlShutdown")();
  }

  [[nodiscard]] int status() const { return status_; }

  /// Shutting down takes milliseconds, and frees nothing that a process running CUDA would miss.
  void stay_started() { stays_started_ = true; }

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
};

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
