#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include <gpuguard/core/algorithm_choice.hpp>
#include <gpuguard/detail/process/process_state.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

class declared_algorithm_choice {
 public:
  static constexpr const char* shared_name = "declared algorithm choice";

  void set(std::function<algorithm_choice()> source) {
    const std::lock_guard lock(mutex_);
    source_.swap(source);
  }

  [[nodiscard]] std::function<algorithm_choice()> get() {
    const std::lock_guard lock(mutex_);
    return source_;
  }

 private:
  std::mutex mutex_;
  std::function<algorithm_choice()> source_;
};

/// What all tuners obey, and how many there are.
struct tuner_switch {
  static constexpr const char* shared_name = "tuner switch";

  std::atomic<bool> enabled{true};
  std::atomic<int> alive{0};
  std::atomic<int> deterministic{0};
};

GPUGUARD_DETAIL_END_INTERNAL
