#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include <gpuguard/preflight/finding.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

struct watch_options {
  /// CUDA ordinals. Empty: the current device.
  std::vector<int> devices = {};
  bool all_devices = false;
  /// Between samples; 10 ms or more.
  std::chrono::milliseconds interval{500};
  /// How long a fault must have been gone before the GPU counts as healthy again. At least four intervals,
  /// and two seconds.
  std::chrono::milliseconds quiet_time{30'000};
  /// How much of the last `quiet_time` a fault must have filled before `check` throws: a second's trouble is
  /// worth a report, but not the run. More than half of `quiet_time` counts as half.
  std::chrono::milliseconds fail_after{10'000};
  /// Called on the watch's thread when a check gets worse, or passes again. An exception from it is reported
  /// once, and goes no further.
  std::function<void(const finding&)> on_change = {};
  /// Print each change to standard error.
  bool log = true;
  /// If not zero, GPU scopes leave markers, and `progress` fails once the GPU has passed none for this long.
  /// It then names the scope that is stuck, and so does the error for a kernel's fault. A second or more.
  std::chrono::milliseconds hang_after{0};
};

GPUGUARD_DETAIL_END_INTERFACE
