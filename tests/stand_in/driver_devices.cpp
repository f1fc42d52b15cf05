// The stand-in driver: start-up, devices and contexts.

#include <cstdio>
#include <cstring>

#include "stand_in/simulation.hpp"

using namespace stand_in;

namespace {

const card& card_of(CUdevice device) {
  return state().cards.at(state().cuda_order.at(static_cast<std::size_t>(device)));
}

CUresult if_started(const std::function<void(const api_call&)>& answer) {
  const api_call gpu;
  if (!gpu->started) return CUDA_ERROR_NOT_INITIALIZED;
  answer(gpu);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult cuInit(unsigned) {
  wait_if_stalled(__func__);
  const api_call gpu;
  ++state().cuda_starts;
  if (state().init_error == 0) gpu->started = true;
  return static_cast<CUresult>(state().init_error);
}

CUresult cuDriverGetVersion(int* version) {
  *version = state().driver_version;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult code, const char** name) {
  *name = code == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED ? "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED"
                                                            : "CUDA_ERROR_OF_THE_STAND_IN";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult code, const char** text) { return cuGetErrorName(code, text); }

CUresult cuDeviceGetCount(int* count) {
  return if_started([&](const api_call&) { *count = static_cast<int>(state().cuda_order.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int room, CUdevice device) {
  std::snprintf(name, static_cast<std::size_t>(room), "%s", card_of(device).name.c_str());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* text, int room, CUdevice device) {
  std::snprintf(text, static_cast<std::size_t>(room), "FFFF:%02X:00.0", card_of(device).bus);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  std::memset(uuid->bytes, card_of(device).mig_id.value_or(card_of(device).id), sizeof uuid->bytes);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const std::map<CUdevice_attribute, int> known{
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, card_of(device).major},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, card_of(device).minor},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 132},
      {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1'980'000},
      {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 2'619'000},
      {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 5120},
      {CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES, state().shares_page_tables}};
  if (known.count(attribute) == 0) return CUDA_ERROR_INVALID_VALUE;
  *value = known.at(attribute);
  return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice, CUdevice) {
  *can = state().has_peer_access ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext, unsigned) {
  ++state().peers_enabled;
  return CUDA_SUCCESS;
}

CUresult cuCtxDisablePeerAccess(CUcontext) {
  --state().peers_enabled;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return if_started([&](const api_call& gpu) {
    *context = &gpu->contexts.at(static_cast<std::size_t>(device));
    if ((*context)->id == 0) (*context)->id = ++gpu->last_id;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  *active = has_context(device) ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  if (const CUresult failure = injected_failure(false)) return failure;
  return if_started([&](const api_call&) {
    *context = this_thread().contexts.empty() ? nullptr : this_thread().contexts.back();
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  const api_call gpu;
  if (running_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  *device = running_context()->device;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  if (const CUresult failure = injected_failure(false)) return failure;
  const api_call gpu;
  *id = context->id;
  return context->id != 0 ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (const CUresult failure = injected_failure(false)) return failure;
  this_thread().contexts.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  *context = this_thread().contexts.back();
  this_thread().contexts.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  if (const CUresult failure = injected_failure()) return failure;
  api_call gpu;
  if (gpu.breaks_capture(true)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  const auto busy = [](const auto& stream) {
    return stream->context == running_context() && !stream->queue.empty();
  };
  return gpu.wait_until([&] { return std::none_of(gpu->streams.begin(), gpu->streams.end(), busy); });
}

extern "C" CUresult cuProfilerStart() {
  state().profiler_calls.emplace_back("start");
  return CUDA_SUCCESS;
}

extern "C" CUresult cuProfilerStop() {
  state().profiler_calls.emplace_back("stop");
  return CUDA_SUCCESS;
}
