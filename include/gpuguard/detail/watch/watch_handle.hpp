#pragma once

#include <atomic>
#include <string>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

/// What the training loop sees of a watcher.
struct watch_handle {
  std::atomic<bool> failing{false};
};

using change_marker = void (*)(const std::string&);

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
