#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <gpuguard/detail/memory/block_calls.hpp>

#if __has_include(<memory_resource>)
#include <memory_resource>
#endif

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

#if __has_include(<memory_resource>)
class GPUGUARD_DETAIL_THROWS pinned_memory_resource final : public std::pmr::memory_resource {
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    // The pool finds a block from any address inside it, so stricter alignment needs only some slack.
    const std::size_t slack = alignment > block_alignment ? alignment : 0;
    std::byte* start =
        allocate_block(std::max({bytes, bytes + slack, std::size_t{1}}), 1, pinned_flags::none, call_site())
            ->data;
    const auto address = reinterpret_cast<std::uintptr_t>(start);
    return start + (alignment - address % alignment) % alignment;
  }
  void do_deallocate(void* memory, std::size_t, std::size_t) override { release_block_at(memory); }
  [[nodiscard]] bool do_is_equal(const std::pmr::memory_resource& other) const noexcept override {
    return this == &other;
  }
};
#endif

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
