#pragma once

#include <unistd.h>

#include <atomic>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// For sections of a few nanoseconds, where std::mutex's second atomic instruction would be much of the cost.
class brief_mutex {
 public:
  void lock() {
    if (locked_.exchange(true, std::memory_order_acquire)) wait_and_lock();
  }
  void unlock() { locked_.store(false, std::memory_order_release); }

 private:
  /// It soon sleeps, since the holder may have been preempted.
  __attribute__((noinline)) void wait_and_lock() {
    constexpr unsigned most_spins = 4096;
    for (unsigned spins = 0;
         locked_.load(std::memory_order_relaxed) || locked_.exchange(true, std::memory_order_acquire);
         ++spins) {
      if (spins >= most_spins) ::usleep(1);
    }
  }

  std::atomic<bool> locked_{false};
};

GPUGUARD_DETAIL_END_INTERNAL
