// What tuning convolutions and tuning graphs share.

#pragma once

#include <cudnn.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include <gpuguard/core.hpp>

#include <gpuguard/detail/base/context.hpp>
#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/errors.hpp>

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

struct search_workspace {
  void* memory = nullptr;
  std::size_t bytes = 0;
  bool meets_all = false;
};

/// Room for the most demanding of `plans` that the device can serve.
template <class Plan>
search_workspace take_workspace(scratch_memory& scratch, const std::vector<Plan>& plans) {
  std::vector<std::size_t> needs;
  needs.reserve(plans.size());
  for (const Plan& plan : plans) needs.push_back(plan.workspace_bytes);
  std::sort(needs.begin(), needs.end(), std::greater<>());
  for (const std::size_t bytes : needs) {
    if (void* memory = scratch.take(bytes)) return {memory, bytes, bytes == needs.front()};
  }
  return {};
}

GPUGUARD_DETAIL_END_INTERNAL
