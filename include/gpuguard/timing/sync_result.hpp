#pragma once

#include <chrono>
#include <optional>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// All empty if the scope was not measured.
struct sync_result {
  /// The scope's own work, by the GPU's clock.
  std::optional<std::chrono::nanoseconds> gpu;
  /// By the host's clock, from the end of the backlog until that work had finished.
  std::optional<std::chrono::nanoseconds> host;
  /// The wait for work that was queued before the scope. A plain host timer would blame the scope for it.
  std::optional<std::chrono::nanoseconds> backlog;
};

GPUGUARD_DETAIL_END_INTERFACE
