#pragma once

#include <cuda_runtime_api.h>

#include <gpuguard/detail/preflight/calling_file.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

struct kernel_load {
  cudaError_t outcome;
  int binary_version;
};

/// Only the runtime of the kernel's own module knows it, and each module may have a runtime to itself.
GPUGUARD_DETAIL_PER_MODULE inline kernel_load load_kernel(const void* kernel) {
  cudaFuncAttributes attributes{};
  const bool error_was_pending = cudaPeekAtLastError() != cudaSuccess;
  const cudaError_t outcome = cudaFuncGetAttributes(&attributes, kernel);
  if (outcome != cudaSuccess && !error_was_pending) static_cast<void>(cudaGetLastError());
  return {outcome, attributes.binaryVersion};
}

GPUGUARD_DETAIL_API void check_kernel(const void* kernel, kernel_load (*load)(const void*),
                                      source_location where, calling_file caller);

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/preflight/kernel_check_impl.hpp>
#endif
