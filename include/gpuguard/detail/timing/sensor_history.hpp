#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <mutex>
#include <optional>
#include <vector>

#include <gpuguard/detail/process/interruptible_mutex.hpp>
#include <gpuguard/timing/throttled_time.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct sensor_reading {
  int device = 0;
  /// Since the steady clock's epoch.
  std::chrono::nanoseconds at{0};
  /// The time before `at` that it stands for.
  std::chrono::nanoseconds covers{0};
  bool throttled = false;
  std::optional<int> temperature_c;
  std::optional<int> sm_clock_mhz;
};

/// What the watches have seen, for the timing reports.
class sensor_history {
 public:
  static constexpr const char* shared_name = "sensor history";
  static constexpr std::size_t most_readings = 50'000;

  void add(const sensor_reading& reading) {
    const std::lock_guard lock(mutex_);
    auto own = std::find_if(gpus_.begin(), gpus_.end(),
                            [&](const gpu& each) { return each.times.device == reading.device; });
    if (own == gpus_.end()) {
      gpus_.push_back({{reading.device}, counted_from_});
      own = gpus_.end() - 1;
    }
    // Two watches of one GPU must not count a moment twice.
    const auto span =
        std::clamp(reading.at - own->counted_until, std::chrono::nanoseconds(0), reading.covers);
    own->counted_until = std::max(own->counted_until, reading.at);
    own->times.watched += span;
    if (reading.throttled) own->times.throttled += span;

    if (readings_.size() == most_readings)
      readings_.erase(readings_.begin(), readings_.begin() + most_readings / 10);
    readings_.push_back(reading);
  }

  void reset() {
    const std::lock_guard lock(mutex_);
    gpus_.clear();
    readings_.clear();
    counted_from_ = std::chrono::steady_clock::now().time_since_epoch();
  }

  [[nodiscard]] std::vector<throttled_time> times() {
    const std::lock_guard lock(mutex_);
    std::vector<throttled_time> all;
    all.reserve(gpus_.size());
    for (const gpu& each : gpus_) all.push_back(each.times);
    return all;
  }

  [[nodiscard]] std::vector<sensor_reading> readings() {
    const std::lock_guard lock(mutex_);
    return readings_;
  }

 private:
  struct gpu {
    throttled_time times;
    std::chrono::nanoseconds counted_until;
  };

  interruptible_mutex mutex_;
  std::vector<gpu> gpus_;
  std::vector<sensor_reading> readings_;
  std::chrono::nanoseconds counted_from_{0};
};

GPUGUARD_DETAIL_END_INTERNAL
