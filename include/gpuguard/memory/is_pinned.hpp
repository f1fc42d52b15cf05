#pragma once

#include <gpuguard/detail/config.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_LINKED {

/// Whether `address` lies in page-locked host memory, whoever pinned it. It does not start CUDA.
[[nodiscard]] bool is_pinned(const void* address) noexcept;

}}  // namespace gpuguard::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/memory/is_pinned_impl.hpp>
#endif
