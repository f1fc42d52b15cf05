#pragma once

#include <cstddef>
#include <cstdint>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

struct pinned_statistics {
  /// Pinned by the pool: the sum of the next three.
  std::size_t reserved_bytes = 0;
  std::size_t in_use_bytes = 0;
  /// Given back, but copies may still be in flight.
  std::size_t draining_bytes = 0;
  std::size_t cached_bytes = 0;
  std::size_t peak_in_use_bytes = 0;
  std::uint64_t allocations = 0;
  /// How often the pool had to pin more memory.
  std::uint64_t growths = 0;
};

GPUGUARD_DETAIL_END_INTERFACE
