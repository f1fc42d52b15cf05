#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

struct compute_capability {
  int major = 0;
  int minor = 0;

  /// As in `sm_90`: 90.
  [[nodiscard]] constexpr int number() const noexcept { return major * 10 + minor; }

  friend constexpr bool operator==(compute_capability a, compute_capability b) noexcept {
    return a.number() == b.number();
  }
  friend constexpr bool operator!=(compute_capability a, compute_capability b) noexcept { return !(a == b); }
};

GPUGUARD_DETAIL_API std::string to_string(compute_capability capability);

/// Reads "9.0", "90", "sm_90" or "compute_90". A final `a` or `f` names the same GPU.
[[nodiscard]] GPUGUARD_DETAIL_API std::optional<compute_capability> parse_compute_capability(
    std::string_view text);

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/host/compute_capability_impl.hpp>
#endif
