#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include <gpuguard/detail/errors/call_site.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_API void copy_host_memory(void* to, const void* from, std::size_t bytes, bool to_device,
                                          cudaStream_t stream, call_site where);

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/memory/copy_host_memory_impl.hpp>
#endif
