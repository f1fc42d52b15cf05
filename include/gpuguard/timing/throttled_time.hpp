#pragma once

#include <chrono>

#include <gpuguard/detail/config.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_RELEASE {

/// How long a `watch` has seen one GPU slowed by heat or a power brake.
struct throttled_time {
  int device = 0;
  std::chrono::nanoseconds throttled{0};
  std::chrono::nanoseconds watched{0};
};

}}  // namespace gpuguard::GPUGUARD_DETAIL_RELEASE
