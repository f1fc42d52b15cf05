// gpuguard declares the driver's and NVML's functions itself. This fails to compile if one differs from
// NVIDIA's in the number or size of its arguments, or a constant in its value.

#include <cuda.h>
#include <nvml.h>

#include <cstddef>
#include <tuple>

#include <gpuguard/preflight.hpp>
#include <gpuguard/detail/base/driver_api.hpp>
#include <gpuguard/detail/base/nvml_api.hpp>

#include "support/constants.hpp"
#include "support/declarations.hpp"

namespace {

using namespace gpuguard::detail;
using support::same;

AGREES(driver_api::init, cuInit);
AGREES(driver_api::version, cuDriverGetVersion);
AGREES(driver_api::error_name, cuGetErrorName);
AGREES(driver_api::error_string, cuGetErrorString);
AGREES(driver_api::device_count, cuDeviceGetCount);
AGREES(driver_api::device_get, cuDeviceGet);
AGREES(driver_api::device_name, cuDeviceGetName);
AGREES(driver_api::device_attribute, cuDeviceGetAttribute);
AGREES(driver_api::device_uuid, cuDeviceGetUuid);
AGREES(driver_api::device_bus_id, cuDeviceGetPCIBusId);
AGREES(driver_api::context_current, cuCtxGetCurrent);
AGREES(driver_api::context_device, cuCtxGetDevice);
AGREES(driver_api::context_id, cuCtxGetId);
AGREES(driver_api::context_push, cuCtxPushCurrent);
AGREES(driver_api::context_pop, cuCtxPopCurrent);
AGREES(driver_api::primary_context_state, cuDevicePrimaryCtxGetState);
AGREES(driver_api::primary_context_retain, cuDevicePrimaryCtxRetain);
AGREES(driver_api::primary_context_release, cuDevicePrimaryCtxRelease);
AGREES(driver_api::stream_create, cuStreamCreate);
AGREES(driver_api::stream_context, cuStreamGetCtx);
#if CUDA_VERSION >= 12040
AGREES(driver_api::stream_green_context, cuStreamGetGreenCtx);
AGREES(driver_api::context_from_green, cuCtxFromGreenCtx);
#endif
AGREES(driver_api::stream_id, cuStreamGetId);
AGREES(driver_api::stream_query, cuStreamQuery);
AGREES(driver_api::fill_words_async, cuMemsetD32Async);
AGREES(driver_api::stream_is_capturing, cuStreamIsCapturing);
AGREES(driver_api::stream_wait_event, cuStreamWaitEvent);
AGREES(driver_api::stream_write_word, cuStreamWriteValue32);
AGREES(driver_api::exchange_capture_mode, cuThreadExchangeStreamCaptureMode);
AGREES(driver_api::user_object_create, cuUserObjectCreate);
AGREES(driver_api::graph_retain_user_object, cuGraphRetainUserObject);
AGREES(driver_api::event_create, cuEventCreate);
AGREES(driver_api::event_record_with_flags, cuEventRecordWithFlags);
AGREES(driver_api::event_elapsed, cuEventElapsedTime);
AGREES(driver_api::host_alloc, cuMemHostAlloc);
AGREES(driver_api::host_register, cuMemHostRegister);
AGREES(driver_api::host_device_pointer, cuMemHostGetDevicePointer);
AGREES(driver_api::device_alloc, cuMemAlloc);
AGREES(driver_api::device_capacity, cuDeviceTotalMem);
AGREES(driver_api::device_pool, cuDeviceGetMemPool);
AGREES(driver_api::pool_attribute, cuMemPoolGetAttribute);
AGREES(driver_api::pointer_attributes, cuPointerGetAttributes);
AGREES(driver_api::copy_async, cuMemcpyAsync);
AGREES(driver_api::fill_async, cuMemsetD8Async);
AGREES(driver_api::module_load, cuModuleLoadData);
AGREES(driver_api::module_unload, cuModuleUnload);
AGREES(driver_api::module_function, cuModuleGetFunction);
AGREES(driver_api::launch, cuLaunchKernel);
AGREES(driver_api::can_access_peer, cuDeviceCanAccessPeer);
AGREES(driver_api::enable_peer, cuCtxEnablePeerAccess);
AGREES(driver_api::disable_peer, cuCtxDisablePeerAccess);

AGREES(nvml_session::by_uuid, nvmlDeviceGetHandleByUUID);
AGREES(nvml_session::by_bus_id, nvmlDeviceGetHandleByPciBusId_v2);
AGREES(nvml_session::event_reasons, nvmlDeviceGetCurrentClocksThrottleReasons);
AGREES(nvml_session::temperature_threshold, nvmlDeviceGetTemperatureThreshold);
AGREES(nvml_session::default_clock, nvmlDeviceGetDefaultApplicationsClock);
AGREES(nvml_session::utilization, nvmlDeviceGetUtilizationRates);
AGREES(nvml_session::remapped_rows, nvmlDeviceGetRemappedRows);

AGREES(nvml_session::mig_mode, nvmlDeviceGetMigMode);
AGREES(nvml_session::fields, nvmlDeviceGetFieldValues);
AGREES(nvml_session::virtualization, nvmlDeviceGetVirtualizationMode);
AGREES(nvml_session::compute_mode, nvmlDeviceGetComputeMode);
AGREES(nvml_session::compute_processes, nvmlDeviceGetComputeRunningProcesses_v3);
AGREES(nvml_session::peer_status, nvmlDeviceGetP2PStatus);
AGREES(nvml_session::register_events, nvmlDeviceRegisterEvents);
AGREES(nvml_session::next_event, nvmlEventSetWait_v2);
AGREES(nvml_session::create_counters, nvmlGpmSampleAlloc);
AGREES(nvml_session::read_counters, nvmlGpmSampleGet);
AGREES(nvml_session::metrics_between, nvmlGpmMetricsGet);

static_assert(same(cu::stub_library, CUDA_ERROR_STUB_LIBRARY) &&
              same(cu::driver_too_old, cudaErrorInsufficientDriver));
static_assert(same(cu::no_device, CUDA_ERROR_NO_DEVICE) &&
              same(cu::invalid_device, CUDA_ERROR_INVALID_DEVICE));
static_assert(same(cu::devices_unavailable, CUDA_ERROR_DEVICE_UNAVAILABLE) &&
              same(cu::operating_system, CUDA_ERROR_OPERATING_SYSTEM));
static_assert(same(cu::system_not_ready, CUDA_ERROR_SYSTEM_NOT_READY) &&
              same(cu::system_driver_mismatch, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH));
static_assert(same(cu::compat_not_supported, CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE));
static_assert(same(cu::not_supported, CUDA_ERROR_NOT_SUPPORTED));
static_assert(same(cu::mps_connection_failed, CUDA_ERROR_MPS_CONNECTION_FAILED) &&
              same(cu::mps_rpc_failure, CUDA_ERROR_MPS_RPC_FAILURE) &&
              same(cu::mps_server_not_ready, CUDA_ERROR_MPS_SERVER_NOT_READY) &&
              same(cu::mps_max_clients, CUDA_ERROR_MPS_MAX_CLIENTS_REACHED) &&
              same(cu::mps_max_connections, CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED));
static_assert(same(cu::event_disable_timing, CU_EVENT_DISABLE_TIMING) &&
              same(cu::host_portable, CU_MEMHOSTREGISTER_PORTABLE) &&
              same(cu::host_mapped, CU_MEMHOSTREGISTER_DEVICEMAP));
static_assert(same(cu::deinitialized, CUDA_ERROR_DEINITIALIZED) &&
              same(cu::ecc_uncorrectable, CUDA_ERROR_ECC_UNCORRECTABLE) &&
              same(cu::nvlink_uncorrectable, CUDA_ERROR_NVLINK_UNCORRECTABLE) &&
              same(cu::illegal_address, CUDA_ERROR_ILLEGAL_ADDRESS) &&
              same(cu::launch_timeout, CUDA_ERROR_LAUNCH_TIMEOUT) &&
              same(cu::failed_assert, CUDA_ERROR_ASSERT) &&
              same(cu::hardware_stack_error, CUDA_ERROR_HARDWARE_STACK_ERROR) &&
              same(cu::launch_failed, CUDA_ERROR_LAUNCH_FAILED));
static_assert(same(cu::user_object_no_sync, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) &&
              same(cu::user_object_move, CU_GRAPH_USER_OBJECT_MOVE));
static_assert(same(cu::pointer_is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED));

static_assert(same(nvml::hardware_slowdown, nvmlClocksThrottleReasonHwSlowdown) &&
              same(nvml::power_brake, nvmlClocksThrottleReasonHwPowerBrakeSlowdown));
static_assert(same(nvml::software_thermal, nvmlClocksThrottleReasonSwThermalSlowdown) &&
              same(nvml::hardware_thermal, nvmlClocksThrottleReasonHwThermalSlowdown));
static_assert(same(nvml::version_mismatch, NVML_ERROR_LIB_RM_VERSION_MISMATCH) &&
              same(nvml::gpu_is_lost, NVML_ERROR_GPU_IS_LOST) &&
              same(nvml::reset_required, NVML_ERROR_RESET_REQUIRED) &&
              same(nvml::power_cap, nvmlClocksThrottleReasonSwPowerCap));
static_assert(sizeof(nvml::pci_info) == sizeof(nvmlPciInfo_t) &&
              sizeof(nvml::memory) == sizeof(nvmlMemory_t) &&
              sizeof(nvml::utilization) == sizeof(nvmlUtilization_t));
static_assert(same(cu::attribute_clock_khz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE) &&
              same(cu::attribute_host_page_tables,
                   CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES));
static_assert(same(nvml::compute_prohibited, NVML_COMPUTEMODE_PROHIBITED) &&
              same(nvml::compute_exclusive, NVML_COMPUTEMODE_EXCLUSIVE_PROCESS) &&
              same(nvml::unknown_error, NVML_ERROR_UNKNOWN) &&
              same(nvml::peer_reads, NVML_P2P_CAPS_INDEX_READ));
static_assert(sizeof(nvml::field) == sizeof(nvmlFieldValue_t) &&
              offsetof(nvml::field, status) == offsetof(nvmlFieldValue_t, nvmlReturn) &&
              offsetof(nvml::field, value) == offsetof(nvmlFieldValue_t, value));
static_assert(sizeof(nvml::process) == sizeof(nvmlProcessInfo_t) &&
              sizeof(nvml::event) == sizeof(nvmlEventData_t));
static_assert(same(cu::attribute_memory_clock_khz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) &&
              same(cu::attribute_memory_bus_bits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH));
static_assert(same(nvml::sm_activity, NVML_GPM_METRIC_SM_UTIL) &&
              same(nvml::tensor_activity, NVML_GPM_METRIC_ANY_TENSOR_UTIL) &&
              same(nvml::dram_activity, NVML_GPM_METRIC_DRAM_BW_UTIL));
static_assert(sizeof(nvml::metric) == sizeof(nvmlGpmMetric_t) &&
              sizeof(nvml::metrics) >= sizeof(nvmlGpmMetricsGet_t) &&
              offsetof(nvml::metrics, list) == offsetof(nvmlGpmMetricsGet_t, metrics));
#ifdef NVML_FI_DEV_GET_GPU_RECOVERY_ACTION
static_assert(same(nvml::field_id::recovery_action, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION) &&
              same(nvml::recover_by_reset, NVML_GPU_RECOVERY_ACTION_GPU_RESET) &&
              same(nvml::recover_by_reboot, NVML_GPU_RECOVERY_ACTION_NODE_REBOOT));
#endif
#ifdef nvmlGpuFabricInfo_v2
static_assert(same(nvml::fabric{}.version, nvmlGpuFabricInfo_v2) &&
              offsetof(nvml::fabric, state) == offsetof(nvmlGpuFabricInfo_v2_t, state) &&
              offsetof(nvml::fabric, health) == offsetof(nvmlGpuFabricInfo_v2_t, healthMask) &&
              same(nvml::fabric_completed, NVML_GPU_FABRIC_STATE_COMPLETED));
#endif
#ifdef nvmlTemperature_v1
static_assert(same(nvml::temperature{}.version, nvmlTemperature_v1));
#endif

}  // namespace
