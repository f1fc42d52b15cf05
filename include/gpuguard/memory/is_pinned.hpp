#pragma once

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Whether `address` lies in page-locked host memory, whoever pinned it. It does not start CUDA.
[[nodiscard]] GPUGUARD_DETAIL_API bool is_pinned(const void* address) noexcept;

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/memory/is_pinned_impl.hpp>
#endif
