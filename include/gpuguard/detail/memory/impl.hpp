// The definitions for <gpuguard/memory.hpp>.

#pragma once

#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/memory.hpp>

#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/memory/batch_ring.hpp>
#include <gpuguard/detail/memory/pageable_copy.hpp>
#include <gpuguard/detail/memory/pinned_pool.hpp>
#include <gpuguard/detail/memory/workers.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline copy_tracker& copies_of(block_handle& block) { return static_cast<pinned_block&>(block).copies; }

/// How much of a range has yet to be touched. Pinning touches all of it.
inline std::size_t untouched_bytes(void* memory, std::size_t bytes) {
  const std::size_t page = page_size();
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(memory) % page;
  std::vector<unsigned char> resident(std::size_t{1} << 18U);
  std::size_t untouched = 0;
  for (std::size_t at = 0; at < bytes; at += resident.size() * page) {
    const std::size_t pages = std::min(resident.size(), (bytes - at - 1) / page + 1);
    // What is not mapped at all is for CUDA to refuse.
    if (::mincore(static_cast<std::byte*>(memory) - lead + at, pages * page, resident.data()) != 0) break;
    for (std::size_t i = 0; i < pages; ++i) untouched += (resident[i] & 1U) == 0 ? page : 0;
  }
  return untouched;
}

/// The region's destructor then unpins it.
inline void unregister(pinned_region& region) {
  if (region.is_inherited()) return;
  pool().disown(region);
  const call_status status = region.blocks.front()->copies.wait(true);
  if (status.failed()) warn_once("unpin", "releasing pinned memory: " + status.text());
}

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE pinned_statistics pinned_pool_statistics() { return detail::pool().statistics(); }

GPUGUARD_DETAIL_INLINE void set_pinned_limit(std::optional<std::size_t> bytes) {
  detail::pool().set_limit(bytes.value_or(detail::pinned_pool::no_limit));
}

GPUGUARD_DETAIL_INLINE std::size_t trim_pinned_pool(std::size_t keep_bytes) {
  return detail::pool().trim(keep_bytes);
}

GPUGUARD_DETAIL_INLINE void set_copy_threads(unsigned count) {
  detail::shared<detail::copy_thread_setting>().wanted = count;
  detail::shared_until_fork<detail::cpu_count>().cpus = detail::usable_cpus();
}

GPUGUARD_DETAIL_INLINE unsigned copy_threads() {
  const unsigned cpus = detail::shared_until_fork<detail::cpu_count>().cpus;
  const unsigned wanted = detail::shared<detail::copy_thread_setting>().wanted;
  return wanted != 0 ? std::min(wanted, cpus)
                     : std::clamp(cpus - 1, 1U, detail::copy_thread_setting::most_by_default);
}

GPUGUARD_DETAIL_INLINE bool is_pinned(const void* address) noexcept {
  return detail::pointer_facts(address).is_pinned();
}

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

GPUGUARD_DETAIL_INLINE void copy_host_memory(void* to, const void* from, std::size_t bytes, bool to_device,
                                             cudaStream_t stream, call_site where) {
  if (bytes == 0) return;
  if (to == nullptr || from == nullptr) {
    reject(cat("cannot copy ", bytes_text(bytes), to == nullptr ? " to" : " from", " a null pointer"), where);
  }
  require(host_copy(to, from, bytes, to_device, stream).run(), where);
}

GPUGUARD_DETAIL_INLINE std::shared_ptr<void> register_memory(void* memory, std::size_t bytes,
                                                             pinned_flags flags, call_site where) {
  if (bytes == 0) return nullptr;
  if (memory == nullptr) reject("cannot pin host memory at a null pointer", where);
  if (has_flag(flags, pinned_flags::write_combined)) {
    reject("memory that already exists cannot become write-combined", where);
  }
  if (!lack_of_host_memory(bytes).empty()) {
    const std::string lack = lack_of_host_memory(untouched_bytes(memory, bytes));
    if (!lack.empty()) throw_or_exit(pool().refusal(bytes_text(bytes), lack), where);
  }
  context owner;
  require(context_for_pinning(owner), where);
  auto region = stdx::make_shared<pinned_region>();
  require(region->pages.adopt(owner, memory, bytes, flags), where);
  region->cut(bytes, nullptr);
  pool().adopt(region);
  return {memory, [region](void*) { unregister(*region); }};
}

GPUGUARD_DETAIL_INLINE void untyped_ring::start(ring_shape shape, untyped_fill fill, call_site where) {
  const auto ring = stdx::make_shared<batch_ring>(shape, std::move(fill), where);
  impl_ = std::reinterpret_pointer_cast<impl>(ring);
  upload_stream_ = ring->upload_stream();
  // The thread starts last, because the fill function may use this object.
  ring->start();
}

GPUGUARD_DETAIL_INLINE std::shared_ptr<const batch_handle> untyped_ring::next(cudaStream_t stream,
                                                                              call_site where) {
  return reinterpret_cast<batch_ring&>(*impl_).next(stream, where);
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
