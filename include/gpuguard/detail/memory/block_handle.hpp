#pragma once

#include <atomic>
#include <cstddef>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

inline constexpr std::size_t block_alignment = 256;

/// What a buffer reads of its block without a call.
struct block_handle {
  std::byte* data = nullptr;
  /// The GPU may be at work on the block, or writing to it.
  std::atomic<bool> in_use{false};
  std::atomic<bool> being_written{false};
  /// True in a forked child, which lacks the pages.
  const std::atomic<bool>* inherited = nullptr;

  [[nodiscard]] bool is_surely_readable() const noexcept {
    return !being_written.load(std::memory_order_acquire) && !inherited->load(std::memory_order_relaxed);
  }
  [[nodiscard]] bool is_surely_writable() const noexcept {
    return !in_use.load(std::memory_order_acquire) && !inherited->load(std::memory_order_relaxed);
  }
};

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
