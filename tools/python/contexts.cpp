#include <cuda_runtime_api.h>

#include <gpuguard/detail/base/context.hpp>

#include "python/c_interface.hpp"

using gpuguard::detail::driver;

void* gpuguard_current_context() {
  CUctx_st* current = nullptr;
  if (gpuguard::detail::may_call_cuda()) driver().context_current(&current);
  return current;
}

void gpuguard_adopt_context(void* context) {
  if (context != nullptr) driver().context_push(static_cast<CUctx_st*>(context));
}

// All that the library asks of the CUDA runtime is to start a context. A runtime of our own would tie the
// wheel to one major version of CUDA, so these do as it would, through the driver. They are not exported.

cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaFree(void* /*devPtr*/) {
  auto* const spent = static_cast<CUctx_st*>(gpuguard_current_context());
  int device = 0;
  if (spent != nullptr) driver().context_device(&device);
  CUctx_st* primary = nullptr;
  int code = driver().primary_context_retain(&primary, device);
  if (code == gpuguard::detail::cu::success && primary != spent) code = driver().context_push(primary);
  return static_cast<cudaError_t>(code);
}
