#pragma once

#include <pthread.h>

#include <atomic>
#include <list>
#include <mutex>
#include <vector>

#include <gpuguard/detail/timing/thread_log.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Every thread's log. A pthread key finds a thread's own: `thread_local` would split between shared objects.
class timing_registry {
 public:
  static constexpr const char* shared_name = "timing registry";

  std::atomic<unsigned> resets{0};

  timing_registry() {
    pthread_key_create(&key_, [](void* ended) {
      static_cast<thread_log*>(ended)->move_to(nullptr);
      static_cast<thread_log*>(ended)->in_use = false;
    });
  }
  timing_registry(const timing_registry&) = delete;
  timing_registry& operator=(const timing_registry&) = delete;

  /// Null before the thread's first `adopt_log`.
  [[nodiscard]] thread_log* own_log() const { return static_cast<thread_log*>(pthread_getspecific(key_)); }

  /// Reusing the logs of ended threads bounds memory by the most threads alive at once.
  thread_log& adopt_log() {
    const std::lock_guard lock(mutex_);
    const auto free =
        std::find_if(logs_.begin(), logs_.end(), [](thread_log& log) { return !log.in_use.exchange(true); });
    thread_log& log = free != logs_.end() ? *free : logs_.emplace_back();
    pthread_setspecific(key_, &log);
    return log;
  }

  [[nodiscard]] std::vector<thread_log*> logs() {
    const std::lock_guard lock(mutex_);
    std::vector<thread_log*> all;
    all.reserve(logs_.size());
    for (thread_log& log : logs_) all.push_back(&log);
    return all;
  }

 private:
  pthread_key_t key_{};
  interruptible_mutex mutex_;
  std::list<thread_log> logs_;
};

inline timing_registry& registry() { return shared_until_fork<timing_registry>(); }

GPUGUARD_DETAIL_END_INTERNAL
