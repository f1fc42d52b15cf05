#pragma once

#include <cstddef>
#include <memory>

#include <gpuguard/detail/errors/call_site.hpp>
#include <gpuguard/memory/pinned_flags.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

/// The memory stays pinned while the result lives. Null for no bytes.
GPUGUARD_DETAIL_API std::shared_ptr<void> register_memory(void* memory, std::size_t bytes, pinned_flags flags,
                                                          call_site where);

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/memory/register_memory_impl.hpp>
#endif
