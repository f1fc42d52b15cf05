#pragma once

#include <chrono>
#include <functional>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Keeps the judged GPUs busy during preflight, since heat and a bad link show only under load.
struct load_test {
  /// Zero: no load. At most an hour. It ends early once a card is found to overheat.
  std::chrono::milliseconds duration{0};
  /// A step of the application's own work, which is called again and again on the calling thread, and should
  /// wait for the GPU. In a collective preflight, all ranks take the same number of steps. Empty: arithmetic
  /// over 128 MiB of each GPU's memory.
  std::function<void()> workload = {};
  /// Called on the calling thread about once a second, with the time so far.
  std::function<void(std::chrono::milliseconds)> progress = {};
};

GPUGUARD_DETAIL_END_INTERFACE
