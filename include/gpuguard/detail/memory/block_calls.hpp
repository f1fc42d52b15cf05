#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include <gpuguard/detail/errors/call_site.hpp>
#include <gpuguard/detail/memory/block_handle.hpp>
#include <gpuguard/memory/gpu_access.hpp>
#include <gpuguard/memory/pinned_flags.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

/// Some elements of a buffer, as the application gave them: not yet checked.
struct buffer_part {
  std::size_t element_size;
  std::size_t buffer_size;
  std::size_t offset;
  std::size_t count;
};

/// Null for no elements.
GPUGUARD_DETAIL_API block_handle* allocate_block(std::size_t count, std::size_t element_size,
                                                 pinned_flags flags, call_site where);

GPUGUARD_DETAIL_API void release_block(block_handle* block) noexcept;

GPUGUARD_DETAIL_API void release_block_at(const void* address) noexcept;

GPUGUARD_DETAIL_API void wait_for_block(block_handle& block, bool for_readers_too, call_site where);

GPUGUARD_DETAIL_API bool block_is_idle(block_handle& block) noexcept;

/// `block` may be null where nothing is copied.
GPUGUARD_DETAIL_API void copy_part(block_handle* block, buffer_part part, const void* device,
                                   gpu_access access, cudaStream_t stream, call_site where);

GPUGUARD_DETAIL_API void note_use(block_handle& block, cudaStream_t stream, gpu_access access,
                                  call_site where);

GPUGUARD_DETAIL_API void note_use_at(const void* address, cudaStream_t stream, gpu_access access,
                                     call_site where);

/// On the current device.
GPUGUARD_DETAIL_API void* device_address(const block_handle& block, call_site where);

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/memory/block_calls_impl.hpp>
#endif
