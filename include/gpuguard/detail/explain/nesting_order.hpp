#pragma once

#include <utility>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Orders records by the start of their `time`, with an outer one before those inside it.
struct outer_first {
  template <class Timed>
  bool operator()(const Timed& a, const Timed& b) const {
    return std::pair(a.time.start, b.time.end) < std::pair(b.time.start, a.time.end);
  }
};

GPUGUARD_DETAIL_END_INTERNAL
