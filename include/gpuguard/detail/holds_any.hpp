#pragma once

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// As std::any_of over the whole range, which instantiates a dozen templates for each predicate.
template <class Range, class Predicate>
bool holds_any(const Range& range, const Predicate& matches) {
  for (const auto& item : range) {
    if (matches(item)) return true;
  }
  return false;
}

GPUGUARD_DETAIL_END_INTERNAL
