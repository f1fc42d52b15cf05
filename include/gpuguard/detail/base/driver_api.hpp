// The part of the CUDA driver that gpuguard calls.

#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <string>

#include <gpuguard/detail/base/loader.hpp>
#include <gpuguard/detail/base/nvidia_facts.hpp>
#include <gpuguard/detail/base/text.hpp>

// gpuguard talks to the driver rather than the runtime: driver calls never touch the application's
// cudaGetLastError(), and never load or JIT-compile its modules. The functions are declared here
// because cuda.h renames them from release to release; tests/ checks the declarations against it.

struct CUctx_st;
struct CUfunc_st;
struct CUgreenCtx_st;
struct CUmod_st;

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct driver_api {
  template <class... Arguments>
  using function = library_function<cu::not_found, Arguments...>;
  using id = unsigned long long;

  shared_library library = shared_library::load("libcuda.so.1");

  function<unsigned> init{library, "cuInit"};
  function<int*> version{library, "cuDriverGetVersion"};
  function<int, const char**> error_name{library, "cuGetErrorName"};
  function<int, const char**> error_string{library, "cuGetErrorString"};

  function<int*> device_count{library, "cuDeviceGetCount"};
  function<int*, int> device_get{library, "cuDeviceGet"};
  function<char*, int, int> device_name{library, "cuDeviceGetName"};
  function<int*, int, int> device_attribute{library, "cuDeviceGetAttribute"};
  function<std::size_t*, int> device_capacity{library, "cuDeviceTotalMem_v2"};
  function<cudaUUID_t*, int> device_uuid{library, "cuDeviceGetUuid_v2"};
  function<char*, int, int> device_bus_id{library, "cuDeviceGetPCIBusId"};

  function<CUctx_st**> context_current{library, "cuCtxGetCurrent"};
  function<int*> context_device{library, "cuCtxGetDevice"};
  function<CUctx_st*, id*> context_id{library, "cuCtxGetId"};
  function<CUctx_st*> context_push{library, "cuCtxPushCurrent_v2"};
  function<CUctx_st**> context_pop{library, "cuCtxPopCurrent_v2"};
  function<> context_synchronize{library, "cuCtxSynchronize"};
  function<int*, int, int> can_access_peer{library, "cuDeviceCanAccessPeer"};
  function<CUctx_st*, unsigned> enable_peer{library, "cuCtxEnablePeerAccess"};
  function<CUctx_st*> disable_peer{library, "cuCtxDisablePeerAccess"};
  function<int, unsigned*, int*> primary_context_state{library, "cuDevicePrimaryCtxGetState"};
  function<CUctx_st**, int> primary_context_retain{library, "cuDevicePrimaryCtxRetain"};
  function<int> primary_context_release{library, "cuDevicePrimaryCtxRelease_v2"};

  function<cudaStream_t*, unsigned> stream_create{library, "cuStreamCreate"};
  function<cudaStream_t> stream_destroy{library, "cuStreamDestroy_v2"};
  function<cudaStream_t, CUctx_st**> stream_context{library, "cuStreamGetCtx"};
  function<cudaStream_t, CUgreenCtx_st**> stream_green_context{library, "cuStreamGetGreenCtx"};
  function<CUctx_st**, CUgreenCtx_st*> context_from_green{library, "cuCtxFromGreenCtx"};
  function<cudaStream_t, id*> stream_id{library, "cuStreamGetId"};
  function<cudaStream_t, int*> stream_is_capturing{library, "cuStreamIsCapturing"};
  function<cudaStream_t> stream_query{library, "cuStreamQuery"};
  function<cudaStream_t> stream_synchronize{library, "cuStreamSynchronize"};
  function<cudaStream_t, cudaEvent_t, unsigned> stream_wait_event{library, "cuStreamWaitEvent"};
  function<cudaStream_t, void*, unsigned, unsigned> stream_write_word{library, "cuStreamWriteValue32_v2"};
  function<int*> exchange_capture_mode{library, "cuThreadExchangeStreamCaptureMode"};
  function<cudaStream_t, int*, id*, cudaGraph_t*, const cudaGraphNode_t**, std::size_t*> stream_capture_info{
      library, "cuStreamGetCaptureInfo_v2"};
  function<cudaStream_t, cudaGraphNode_t*, std::size_t, unsigned> stream_set_dependencies{
      library, "cuStreamUpdateCaptureDependencies"};
  function<cudaUserObject_t*, void*, cudaHostFn_t, unsigned, unsigned> user_object_create{
      library, "cuUserObjectCreate"};
  function<cudaGraph_t, cudaUserObject_t, unsigned, unsigned> graph_retain_user_object{
      library, "cuGraphRetainUserObject"};

  function<cudaEvent_t*, unsigned> event_create{library, "cuEventCreate"};
  function<cudaEvent_t> event_destroy{library, "cuEventDestroy_v2"};
  function<cudaEvent_t, cudaStream_t> event_record{library, "cuEventRecord"};
  function<cudaEvent_t, cudaStream_t, unsigned> event_record_with_flags{library, "cuEventRecordWithFlags"};
  function<cudaEvent_t> event_query{library, "cuEventQuery"};
  function<cudaEvent_t> event_synchronize{library, "cuEventSynchronize"};
  function<float*, cudaEvent_t, cudaEvent_t> event_elapsed{library, "cuEventElapsedTime_v2",
                                                           "cuEventElapsedTime"};

  function<void**, std::size_t, unsigned> host_alloc{library, "cuMemHostAlloc"};
  function<void*> host_free{library, "cuMemFreeHost"};
  function<void*, std::size_t, unsigned> host_register{library, "cuMemHostRegister_v2"};
  function<void*> host_unregister{library, "cuMemHostUnregister"};
  function<void**, void*, unsigned> host_device_pointer{library, "cuMemHostGetDevicePointer_v2"};
  function<void**, std::size_t> device_alloc{library, "cuMemAlloc_v2"};
  function<void*> device_free{library, "cuMemFree_v2"};
  function<cudaMemPool_t*, int> device_pool{library, "cuDeviceGetMemPool"};
  function<cudaMemPool_t, int, void*> pool_attribute{library, "cuMemPoolGetAttribute"};
  function<unsigned, int*, void**, const void*> pointer_attributes{library, "cuPointerGetAttributes"};
  function<void*, const void*, std::size_t, cudaStream_t> copy_async{library, "cuMemcpyAsync"};
  function<void*, unsigned char, std::size_t, cudaStream_t> fill_async{library, "cuMemsetD8Async"};
  function<void*, unsigned, std::size_t, cudaStream_t> fill_words_async{library, "cuMemsetD32Async"};

  function<CUmod_st**, const void*> module_load{library, "cuModuleLoadData"};
  function<CUmod_st*> module_unload{library, "cuModuleUnload"};
  function<CUfunc_st**, CUmod_st*, const char*> module_function{library, "cuModuleGetFunction"};
  function<CUfunc_st*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, cudaStream_t,
           void**, void**>
      launch{library, "cuLaunchKernel"};

  function<> profiler_start{library, "cuProfilerStart"};
  function<> profiler_stop{library, "cuProfilerStop"};
};

/// Loading the library does not start CUDA.
GPUGUARD_DETAIL_PER_MODULE inline const driver_api& driver() {
  static const auto* const api = new driver_api;
  return *api;
}

inline std::string driver_error_text(int code) {
  if (!driver().library) return cat("no NVIDIA driver could be loaded (", driver().library.load_error(), ")");
  if (code == cu::driver_too_old) {
    return "the driver is too old for this program's CUDA runtime; upgrade it, or rebuild with an older "
           "toolkit";
  }
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (driver().error_name(code, &name) != cu::success ||
      driver().error_string(code, &meaning) != cu::success) {
    return cat("CUDA error ", code);
  }
  return cat(name, " (", code, "): ", meaning);
}

GPUGUARD_DETAIL_END_INTERNAL
