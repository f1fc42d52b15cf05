#pragma once

#include <atomic>
#include <string>

#include <gpuguard/detail/config.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_RELEASE {

/// What the training loop sees of a watcher.
struct watch_handle {
  std::atomic<bool> failing{false};
};

using change_marker = void (*)(const std::string&);

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_RELEASE
