// The stand-in NVML. It is compiled against NVIDIA's nvml.h, so its signatures and structs are the real ones.

#include <nvml.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <mutex>
#include <string>

#include "stand_in/machine.hpp"

using stand_in::card;
using stand_in::state;

struct nvmlDevice_st {
  std::size_t index;
  bool is_instance;
};

struct nvmlEventSet_st {
  nvmlDevice_t device = nullptr;
};

struct nvmlGpmSample_st {
  double sm_activity_percent = 0;
};

namespace {

/// For what the calls of two watches change.
std::mutex changing;

nvmlDevice_t handle_for(std::size_t index, bool is_instance) {
  static std::array<nvmlDevice_st, 4> cards{{{0, false}, {1, false}, {2, false}, {3, false}}};
  static std::array<nvmlDevice_st, 4> instances{{{0, true}, {1, true}, {2, true}, {3, true}}};
  return &(is_instance ? instances : cards).at(index);
}

card& card_of(nvmlDevice_t device) { return state().cards.at(device->index); }

std::string uuid_text(const char* prefix, unsigned char id) {
  std::array<char, 3> byte{};
  std::snprintf(byte.data(), byte.size(), "%02x", id);
  std::string text = prefix;
  for (const int bytes : {4, 2, 2, 2, 6}) {
    text += '-';
    for (int i = 0; i < bytes; ++i) text += byte.data();
  }
  return text;
}

/// Like the real NVML, it has no sensors on a MIG instance's handle.
template <class Value, class Reading>
nvmlReturn_t answer(nvmlDevice_t device, Value* into, Reading value) {
  if (device->is_instance) return NVML_ERROR_INVALID_ARGUMENT;
  if (card_of(device).reading_error == 0) *into = static_cast<Value>(value);
  return static_cast<nvmlReturn_t>(card_of(device).reading_error);
}

nvmlReturn_t list(const std::map<unsigned, unsigned long long>& processes, unsigned* count,
                  nvmlProcessInfo_t* into) {
  *count = 0;
  for (const auto& [pid, bytes] : processes) into[(*count)++] = {pid, bytes, 0, 0};
  return NVML_SUCCESS;
}

nvmlReturn_t copy_text(char* into, unsigned room, const std::string& text) {
  std::snprintf(into, room, "%s", text.c_str());
  return NVML_SUCCESS;
}

std::atomic<unsigned long long> held{0};

}  // namespace

void stand_in::stand_in_hold(unsigned long long bytes) { held = bytes; }

nvmlReturn_t nvmlInit_v2() {
  stand_in::wait_if_stalled(__func__);
  const std::lock_guard lock(changing);
  if (state().nvml_error == 0) ++state().nvml_users;
  return static_cast<nvmlReturn_t>(state().nvml_error);
}

nvmlReturn_t nvmlShutdown() {
  --state().nvml_users;
  return NVML_SUCCESS;
}

const char* nvmlErrorString(nvmlReturn_t) { return "an NVML error of the stand-in"; }

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  *count = static_cast<unsigned>(state().cards.size());
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  *device = handle_for(index, false);
  return card_of(*device).lost ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, nvmlDevice_t* device) {
  for (unsigned i = 0; i < state().cards.size(); ++i) {
    if (std::stoul(std::string(bus_id).substr(5), nullptr, 16) == state().cards[i].bus)
      return nvmlDeviceGetHandleByIndex_v2(i, device);
  }
  return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  for (std::size_t i = 0; i < state().cards.size(); ++i) {
    const card& each = state().cards[i];
    if (each.lost) return NVML_ERROR_GPU_IS_LOST;
    const bool is_instance = each.mig_id && uuid == uuid_text("MIG", *each.mig_id);
    if (!is_instance && uuid != uuid_text("GPU", each.id)) continue;
    *device = handle_for(i, is_instance);
    return NVML_SUCCESS;
  }
  return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t instance, nvmlDevice_t* device) {
  if (!instance->is_instance) return NVML_ERROR_INVALID_ARGUMENT;
  *device = handle_for(instance->index, false);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned room) {
  return copy_text(name, room, card_of(device).name);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned room) {
  return copy_text(
      uuid, room,
      device->is_instance ? uuid_text("MIG", *card_of(device).mig_id) : uuid_text("GPU", card_of(device).id));
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  *pci = {};
  std::snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, "FFFF:%02X:00.0", card_of(device).bus & 0xFFU);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
  *minor = card_of(device).minor;
  return answer(device, major, card_of(device).major);
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned*) {
  return answer(device, current, card_of(device).mig_id.has_value());
}

// Only the old names, as in drivers before R535: the real GPU tests cover the new ones.
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long* reasons) {
  stand_in::wait_if_stalled(__func__);
  const std::lock_guard lock(changing);
  card& sampled = card_of(device);
  if (sampled.lost_after_samples == sampled.samples_taken) sampled.reading_error = NVML_ERROR_GPU_IS_LOST;
  return answer(device, reasons,
                sampled.reasons[std::min(sampled.samples_taken++, sampled.reasons.size() - 1)]);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
                                      unsigned* celsius) {
  return answer(device, celsius, sensor == NVML_TEMPERATURE_GPU ? card_of(device).temperature_c : 0);
}

nvmlReturn_t nvmlDeviceGetTemperatureThreshold(nvmlDevice_t device, nvmlTemperatureThresholds_t kind,
                                               unsigned* celsius) {
  return answer(device, celsius, kind == NVML_TEMPERATURE_THRESHOLD_SLOWDOWN ? 89 : 0);
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned* mhz) {
  return answer(device, mhz, clock == NVML_CLOCK_SM ? card_of(device).sm_clock_mhz : 0);
}
nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned* mhz) {
  return answer(device, mhz, clock == NVML_CLOCK_SM ? 1980 : 0);
}
nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned* milliwatts) {
  return answer(device, milliwatts, 650'000);
}
nvmlReturn_t nvmlDeviceGetPowerManagementDefaultLimit(nvmlDevice_t device, unsigned* milliwatts) {
  return answer(device, milliwatts, 700'000);
}
nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned* generation) {
  return answer(device, generation, state().copies > 0 ? card_of(device).busy_link.first : 1);
}
nvmlReturn_t nvmlDeviceGetMaxPcieLinkGeneration(nvmlDevice_t device, unsigned* generation) {
  return answer(device, generation, 4);
}
nvmlReturn_t nvmlDeviceGetGpuMaxPcieLinkGeneration(nvmlDevice_t device, unsigned* generation) {
  return answer(device, generation, 5);
}
nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned* lanes) {
  return answer(device, lanes, state().copies > 0 ? card_of(device).busy_link.second : 8);
}
nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t device, unsigned* lanes) {
  return answer(device, lanes, 16);
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned* correctable, unsigned* uncorrectable,
                                       unsigned* pending, unsigned* failed) {
  if (!card_of(device).remaps_rows) return NVML_ERROR_NOT_SUPPORTED;
  *correctable = *uncorrectable = 3;
  *pending = 0;
  return answer(device, failed, 0);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  memory->total = (device->is_instance ? 10ULL : 80ULL) << 30U;
  memory->free = std::min(memory->total, card_of(device).free_bytes);
  memory->free -= std::min(memory->free, held.load());
  return static_cast<nvmlReturn_t>(card_of(device).reading_error);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* use) {
  const auto percent = card_of(device).utilization_percent;
  return percent ? answer(device, &use->gpu, *percent) : NVML_ERROR_NOT_SUPPORTED;
}

#ifdef nvmlMarginTemperature_v1
nvmlReturn_t nvmlDeviceGetMarginTemperature(nvmlDevice_t device, nvmlMarginTemperature_t* margin) {
  if (margin->version != nvmlMarginTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  const auto celsius = card_of(device).thermal_margin_c;
  return celsius ? answer(device, &margin->marginTemperature, *celsius) : NVML_ERROR_NOT_SUPPORTED;
}
#endif

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* values) {
  const card& own = card_of(device);
  for (nvmlFieldValue_t* field = values; field != values + count; ++field) {
    const bool is_link =
        field->fieldId == NVML_FI_DEV_NVLINK_GET_STATE && field->scopeId < own.nvlinks.size();
    field->nvmlReturn =
        is_link || own.fields.count(field->fieldId) == 1 ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
    if (field->nvmlReturn == NVML_SUCCESS)
      field->value.uiVal = is_link ? own.nvlinks[field->scopeId] : own.fields.at(field->fieldId);
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t* mode) {
  return answer(device, mode, card_of(device).compute_mode);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* into) {
  auto processes = card_of(device).processes;
  if (held > 0) processes[static_cast<unsigned>(::getpid())] = held;
  return list(processes, count, into);
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                      nvmlProcessInfo_t* into) {
  return list(card_of(device).displays, count, into);
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                        nvmlProcessInfo_t* into) {
  return list(card_of(device).mps_clients, count, into);
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t, nvmlDevice_t, nvmlGpuP2PCapsIndex_t,
                                    nvmlGpuP2PStatus_t* status) {
  *status = state().has_peer_access ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t* sample) {
  *sample = new nvmlGpmSample_st;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) {
  delete sample;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) {
  const auto percent = card_of(device).sm_activity_percent;
  return percent ? answer(device, &sample->sm_activity_percent, *percent) : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t* asked) {
  if (asked->version != NVML_GPM_METRICS_GET_VERSION) return NVML_ERROR_INVALID_ARGUMENT;
  const std::map<unsigned, double> shares{{NVML_GPM_METRIC_SM_UTIL, 1},
                                          {NVML_GPM_METRIC_ANY_TENSOR_UTIL, 0.5},
                                          {NVML_GPM_METRIC_DRAM_BW_UTIL, 0.25}};
  for (nvmlGpmMetric_t* each = asked->metrics; each != asked->metrics + asked->numMetrics; ++each) {
    each->nvmlReturn = NVML_SUCCESS;
    each->value = shares.at(each->metricId) * asked->sample2->sm_activity_percent;
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  *set = new nvmlEventSet_st;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
  set->device = device;
  return types == nvmlEventTypeXidCriticalError ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t* event, unsigned) {
  const std::lock_guard lock(changing);
  std::vector<unsigned long long>& waiting = card_of(set->device).xids;
  if (waiting.empty()) return NVML_ERROR_TIMEOUT;
  *event = {set->device, nvmlEventTypeXidCriticalError, waiting.back(), 0, 0};
  waiting.pop_back();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
  delete set;
  return NVML_SUCCESS;
}
