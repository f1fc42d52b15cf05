#pragma once

// What nvcc declares by itself. Clang's own CUDA headers lag behind the toolkit, so scripts/lint uses this.

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's
#include <cuda_runtime_api.h>
// Their inline functions are read as the host's, as they need more of the device's than is declared below.
#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>

#undef __global__
#undef __device__
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))

extern __device__ const uint3 threadIdx, blockIdx, blockDim, gridDim;
__device__ float atomicAdd(float* address, float value);
__device__ float __shfl_down_sync(unsigned mask, float value, unsigned offset);
__device__ float __shfl_xor_sync(unsigned mask, float value, int lanes);
__device__ float __bfloat162float(__nv_bfloat16 value);
__device__ __nv_bfloat16 __float2bfloat16(float value);
__device__ float fmaxf(float one, float other);
__device__ float expf(float value);
__device__ float logf(float value);
__device__ float tanhf(float value);
template <class Value>
cudaError_t cudaMalloc(Value** memory, size_t bytes);
template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel* kernel);
extern "C" cudaError_t cudaConfigureCall(dim3 grid, dim3 block, size_t shared = 0,
                                         cudaStream_t stream = nullptr);
extern "C" unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared = 0,
                                                void* stream = nullptr);
// NOLINTEND(bugprone-reserved-identifier)
