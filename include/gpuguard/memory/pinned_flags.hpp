#pragma once

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Pinned memory is always portable: pinned for every device.
enum class pinned_flags : unsigned {
  none = 0,
  /// Kernels can read and write it directly, through `device_pointer()`.
  mapped = 2,
  /// Uncached: may upload faster, but is very slow for the CPU to read.
  write_combined = 4,
};

constexpr pinned_flags operator|(pinned_flags a, pinned_flags b) noexcept {
  return static_cast<pinned_flags>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}

GPUGUARD_DETAIL_END_INTERFACE
