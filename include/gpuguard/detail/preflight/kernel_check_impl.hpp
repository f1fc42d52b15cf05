#pragma once

#include <cuda_runtime_api.h>

#include <optional>

#include <gpuguard/detail/preflight/enforce.hpp>
#include <gpuguard/detail/preflight/kernel_check.hpp>
#include <gpuguard/detail/preflight/probe_host.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline finding judge_kernel(kernel_load load, const snapshot& host) {
  const cudaError_t outcome = load.outcome;
  if (outcome == cudaSuccess)
    return verdict(status::pass, "the kernel loads", cat("as sm_", load.binary_version));
  const auto capability = host.devices.empty() ? std::nullopt : host.devices.front().capability;
  const bool is_kernel =
      outcome != cudaErrorInvalidDeviceFunction && outcome != cudaErrorInvalidResourceHandle;
  return verdict(status::fail, "the driver cannot load the kernel",
                 cat(cudaGetErrorName(outcome), ": ", cudaGetErrorString(outcome)),
                 is_kernel && capability ? rebuild_advice(*capability)
                                         : "pass a __global__ function of the calling module");
}

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_INLINE void check_kernel(const void* kernel, kernel_load (*load)(const void*),
                                         source_location where, calling_file caller) {
  const snapshot host = probe_host(
      input_for({"driver", "arch"}, {}) == reads::nothing ? reads::nothing : reads::gpus, {}, caller);
  report_builder builder(host, false);
  if (builder.admit("driver")) builder.add("driver", {judge_driver(host, {})});
  if (!diagnose_driver(host) && builder.admit("arch")) {
    builder.add("arch", {about(cat(where.file, ":", where.line), judge_kernel(load(kernel), host))});
  }
  enforce(builder.finish(), status::warn, caller.site);
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
