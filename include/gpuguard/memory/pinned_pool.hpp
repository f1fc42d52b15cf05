#pragma once

#include <cstddef>
#include <optional>

#include <gpuguard/core/error.hpp>
#include <gpuguard/memory/copy_threads.hpp>
#include <gpuguard/memory/gpu_access.hpp>
#include <gpuguard/memory/pinned_flags.hpp>
#include <gpuguard/memory/pinned_statistics.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

[[nodiscard]] GPUGUARD_DETAIL_API pinned_statistics pinned_pool_statistics();

/// Caps what the pool may pin, cache included. At the cap an allocation first empties the cache, then waits
/// for copies in flight, then fails. `std::nullopt` lifts the cap.
GPUGUARD_DETAIL_API void set_pinned_limit(std::optional<std::size_t> bytes);

/// Unpins cached memory until at most `keep_bytes` are left, and returns how much it gave back.
/// CUDA waits for the device when it unpins.
GPUGUARD_DETAIL_API std::size_t trim_pinned_pool(std::size_t keep_bytes = 0);

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/memory/pinned_pool_impl.hpp>
#endif
