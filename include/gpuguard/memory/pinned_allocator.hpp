#pragma once

#include <cstddef>

#include <gpuguard/core/stream_ref.hpp>
#include <gpuguard/detail/memory/block_calls.hpp>
#include <gpuguard/detail/memory/memory_resource.hpp>
#include <gpuguard/memory/pinned_pool.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Pinned memory from the pool, for standard containers. Memory that `copy_to_device` or `copy_to_host` is
/// still copying is not reused; but unlike `pinned_buffer`, a container cannot stop you from writing to it.
template <class T>
class pinned_allocator {
 public:
  using value_type = T;

  pinned_allocator() noexcept = default;
  template <class Other>
  pinned_allocator(const pinned_allocator<Other>&) noexcept {}

  /// Throws `error`, which says why, rather than `std::bad_alloc`.
  [[nodiscard]] GPUGUARD_DETAIL_THROWS T* allocate(std::size_t count) {
    static_assert(alignof(T) <= detail::block_alignment, "pinned_allocator aligns to 256 bytes");
    // NOLINTNEXTLINE(bugprone-sizeof-expression): containers allocate arrays of pointers, too
    const auto* block = detail::allocate_block(count, sizeof(T), pinned_flags::none, detail::call_site());
    return block != nullptr ? reinterpret_cast<T*>(block->data) : nullptr;
  }
  void deallocate(T* memory, std::size_t) noexcept { detail::release_block_at(memory); }
};

template <class A, class B>
bool operator==(const pinned_allocator<A>&, const pinned_allocator<B>&) noexcept {
  return true;
}
template <class A, class B>
bool operator!=(const pinned_allocator<A>&, const pinned_allocator<B>&) noexcept {
  return false;
}

/// Call after putting your own copy or kernel on `stream`: the allocation or registration that `address` lies
/// in is then not reused or unpinned until that work is done. Throws `error` for memory that gpuguard did not
/// pin.
GPUGUARD_DETAIL_THROWS inline void record_use(const void* address, stream_ref stream,
                                              gpu_access access = gpu_access::writes,
                                              source_location where = source_location::current()) {
  detail::note_use_at(address, stream.get(), access, detail::call_site(where));
}

#if __has_include(<memory_resource>)

/// The pool, for `std::pmr` containers. It behaves as `pinned_allocator` does, and lives as long as the
/// process.
[[nodiscard]] GPUGUARD_DETAIL_THROWS inline std::pmr::memory_resource* pinned_resource() {
  static auto* const resource = new detail::pinned_memory_resource;
  return resource;
}

#endif

GPUGUARD_DETAIL_END_INTERFACE
