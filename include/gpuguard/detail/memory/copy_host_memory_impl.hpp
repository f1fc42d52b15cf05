#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include <gpuguard/detail/memory/copy_host_memory.hpp>
#include <gpuguard/detail/memory/host_copy.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_INLINE void copy_host_memory(void* to, const void* from, std::size_t bytes, bool to_device,
                                             cudaStream_t stream, call_site where) {
  if (bytes == 0) return;
  if (to == nullptr || from == nullptr) {
    reject(cat("cannot copy ", bytes_text(bytes), to == nullptr ? " to" : " from", " a null pointer"), where);
  }
  require(host_copy(to, from, bytes, to_device, stream).run(), where);
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
