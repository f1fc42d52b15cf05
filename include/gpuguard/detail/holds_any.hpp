#pragma once

#include <gpuguard/detail/config.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

/// As std::any_of over the whole range, which instantiates a dozen templates for each predicate.
template <class Range, class Predicate>
bool holds_any(const Range& range, const Predicate& matches) {
  for (const auto& item : range) {
    if (matches(item)) return true;
  }
  return false;
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
