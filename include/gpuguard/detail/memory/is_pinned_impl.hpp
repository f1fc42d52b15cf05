#pragma once

#include <gpuguard/detail/memory/pointer_facts.hpp>
#include <gpuguard/memory/is_pinned.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_LINKED {

GPUGUARD_DETAIL_INLINE bool is_pinned(const void* address) noexcept {
  return detail::pointer_facts(address).is_pinned();
}

}}  // namespace gpuguard::GPUGUARD_DETAIL_LINKED
