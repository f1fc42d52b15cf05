#pragma once

#include <cstddef>
#include <optional>

#include <gpuguard/detail/memory/pinned_pool.hpp>
#include <gpuguard/memory/pinned_pool.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE pinned_statistics pinned_pool_statistics() { return detail::pool().statistics(); }

GPUGUARD_DETAIL_INLINE void set_pinned_limit(std::optional<std::size_t> bytes) {
  detail::pool().set_limit(bytes.value_or(detail::pinned_pool::no_limit));
}

GPUGUARD_DETAIL_INLINE std::size_t trim_pinned_pool(std::size_t keep_bytes) {
  return detail::pool().trim(keep_bytes);
}

GPUGUARD_DETAIL_END_INTERFACE
