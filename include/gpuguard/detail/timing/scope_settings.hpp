#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

struct scope_settings {
  std::uint64_t bytes = 0;
  std::uint64_t items = 0;
  unsigned sample_every = 0;
  bool measure_replays = false;
  bool whole_device = false;
  std::string_view domain = "gpuguard";
  std::string_view category;
  std::optional<std::uint32_t> color;
  std::optional<std::int64_t> payload;
  /// A `sync_timer` calls it before each wait, and gives up if it returns false.
  bool (*wait)(cudaStream_t) = nullptr;
};

inline constexpr scope_settings default_scope_settings{};

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
