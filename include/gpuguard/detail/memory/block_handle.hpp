#pragma once

#include <atomic>
#include <cstddef>

#include <gpuguard/detail/config.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_RELEASE {

inline constexpr std::size_t block_alignment = 256;

/// What a buffer reads of its block without a call.
struct block_handle {
  std::byte* data = nullptr;
  /// The GPU may be at work on the block, or writing to it.
  std::atomic<bool> in_use{false};
  std::atomic<bool> being_written{false};
};

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_RELEASE
