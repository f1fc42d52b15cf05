#pragma once

#include <cudnn.h>

#include <string>

#include <gpuguard/core/check.hpp>
#include <gpuguard/core/stream_ref.hpp>
#include <gpuguard/detail/errors/raise.hpp>
#include <gpuguard/detail/process/settings.hpp>

// Reports a failed cuDNN call at the application's line.
#define GPUGUARD_DETAIL_CUDNN(where, function, ...) \
  ::gpuguard::detail::check(function(__VA_ARGS__), #function, where)

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// cuDNN is built with the legacy default stream, whatever the calling file is.
inline cudaStream_t stream_of(cudnnHandle_t handle, call_site where) {
  cudaStream_t stream = nullptr;
  GPUGUARD_DETAIL_CUDNN(where, cudnnGetStream, handle, &stream);
  return stream_ref(stream, cudaStreamLegacy).get();
}

/// What, in the library, decides which plans exist and how fast they are.
inline std::string cudnn_platform() {
  return cat("cuDNN ", cudnnGetVersion(), " for CUDA ", cudnnGetCudartVersion() / 1000,
             setting("NVIDIA_TF32_OVERRIDE") == "0" ? ", no TF32" : "");
}

GPUGUARD_DETAIL_END_INTERNAL
