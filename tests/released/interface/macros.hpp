#pragma once

#include <cuda.h>
#include <nvml.h>

#include <gpuguard/cudnn.hpp>

#if GPUGUARD_VERSION < 101
#error "the version may rise, but not fall"
#endif
#if GPUGUARD_VERSION != GPUGUARD_VERSION_MAJOR * 10000 + GPUGUARD_VERSION_MINOR * 100 + GPUGUARD_VERSION_PATCH
#error "the version does not match its parts"
#endif

// Outside `released`, as the macros must work without a using-directive.
namespace released_macros {

template <class, class>
cudaError_t launch();

inline void check_calls(cudnnHandle_t cudnn) {
  GPUGUARD_CHECK(cudaDeviceSynchronize());
  GPUGUARD_CHECK(cuInit(0));
  GPUGUARD_CHECK(nvmlShutdown());
  GPUGUARD_CHECK(cudnnDestroy(cudnn));
  GPUGUARD_CHECK(launch<int, float>());
}

inline void open_scopes(cudaStream_t stream, const std::string& name, int step) {
  const auto options = gpuguard::scope_options().bytes(4).payload(step);
  gpuguard::sync_result result;
  GPUGUARD_RANGE("range");
  GPUGUARD_RANGE(name, options);
  GPUGUARD_HOST_TIMER("host");
  GPUGUARD_HOST_TIMER(name, options);
  GPUGUARD_ASYNC_TIMER("async");
  GPUGUARD_ASYNC_TIMER(name, stream);
  GPUGUARD_ASYNC_TIMER(name, {}, options);
  GPUGUARD_SYNC_TIMER("sync");
  GPUGUARD_SYNC_TIMER(name, stream);
  GPUGUARD_SYNC_TIMER(name, stream, options);
  GPUGUARD_SYNC_TIMER(name, stream, result);
  GPUGUARD_SYNC_TIMER(name, stream, [](const gpuguard::sync_result&) {});
  GPUGUARD_PROFILE_STEPS(step, 10, 12);
  GPUGUARD_PROFILE_STEPS(step, 10, 12, stream);
}

}  // namespace released_macros
