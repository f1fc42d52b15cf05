#pragma once

#include <chrono>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// How long a `watch` has seen one GPU slowed by heat or a power brake.
struct throttled_time {
  int device = 0;
  std::chrono::nanoseconds throttled{0};
  std::chrono::nanoseconds watched{0};
};

GPUGUARD_DETAIL_END_INTERFACE
