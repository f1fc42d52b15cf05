#pragma once

#include <gpuguard/detail/memory/pointer_facts.hpp>
#include <gpuguard/memory/is_pinned.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE bool is_pinned(const void* address) noexcept {
  return detail::pointer_facts(address).is_pinned();
}

GPUGUARD_DETAIL_END_INTERFACE
