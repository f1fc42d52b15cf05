#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include <gpuguard/detail/memory/block_calls.hpp>
#include <gpuguard/detail/memory/pinned_pool.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline copy_tracker& copies_of(block_handle& block) { return static_cast<pinned_block&>(block).copies; }

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_INLINE block_handle* allocate_block(std::size_t count, std::size_t element_size,
                                                    pinned_flags flags, call_site where) {
  return allocate_pinned(count, element_size, flags, where);
}

GPUGUARD_DETAIL_INLINE void release_block(block_handle* block) noexcept {
  release_pinned(static_cast<pinned_block*>(block));
}

GPUGUARD_DETAIL_INLINE void release_block_at(const void* address) noexcept {
  release_pinned(pool().block_at(address));
}

GPUGUARD_DETAIL_INLINE void wait_for_block(block_handle& block, bool for_readers_too, call_site where) {
  require(copies_of(block).wait(for_readers_too), where);
}

GPUGUARD_DETAIL_INLINE bool block_is_idle(block_handle& block) noexcept { return copies_of(block).idle(); }

GPUGUARD_DETAIL_INLINE void copy_part(block_handle* block, buffer_part part, const void* device,
                                      gpu_access access, cudaStream_t stream, call_site where) {
  if (part.offset > part.buffer_size || part.count > part.buffer_size - part.offset) {
    reject(cat("cannot copy ", part.count, " elements at offset ", part.offset, " of a pinned_buffer of ",
               part.buffer_size),
           where);
  }
  if (part.count == 0) return;
  if (device == nullptr) reject("cannot copy a pinned_buffer: the device pointer is null", where);
  void* const host = block->data + part.offset * part.element_size;
  const bool to_device = access == gpu_access::reads;
  const auto issue = [&] {
    return call_status{driver().copy_async(to_device ? const_cast<void*>(device) : host,
                                           to_device ? host : device, part.count * part.element_size, stream),
                       "cuMemcpyAsync"};
  };
  require(copies_of(*block).track(stream, access, issue), where);
  if (!to_device && part.count == part.buffer_size) copies_of(*block).forget_lost_work();
}

GPUGUARD_DETAIL_INLINE void note_use(block_handle& block, cudaStream_t stream, gpu_access access,
                                     call_site where) {
  require(copies_of(block).note(stream, access), where);
}

GPUGUARD_DETAIL_INLINE void note_use_at(const void* address, cudaStream_t stream, gpu_access access,
                                        call_site where) {
  pinned_block* block = pool().block_at(address);
  if (block == nullptr) reject("record_use needs an address in memory that gpuguard pinned", where);
  note_use(*block, stream, access, where);
}

GPUGUARD_DETAIL_INLINE void* device_address(const block_handle& block, call_site where) {
  context current;
  require(find_context(cudaStreamLegacy, current), where);
  void* address = nullptr;
  require({driver().host_device_pointer(&address, block.data, 0), "cuMemHostGetDevicePointer"}, where);
  return address;
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
