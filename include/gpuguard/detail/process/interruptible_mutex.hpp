#pragma once

#include <pthread.h>
#include <unistd.h>

#include <atomic>

#include <gpuguard/detail/process/process_state.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The thread that is inside `exit` and waits there for the last report.
struct exiting_thread {
  static constexpr const char* shared_name = "exiting thread";
  std::atomic<pthread_t> id{};
};

/// A signal handler may call `exit` while its thread holds a lock, and exit handlers then want that lock.
/// This one is taken over from a holder that cannot go on, so what it guards must stay readable in
/// mid-change.
class interruptible_mutex {
 public:
  void lock() {
    pthread_t nobody{};
    if (!holder_.compare_exchange_strong(nobody, pthread_self(), std::memory_order_acquire)) wait_and_lock();
  }
  bool try_lock() {
    // In this order: a thread that is already waiting in `exit` has taken no lock since.
    const pthread_t stopped = shared<exiting_thread>().id;
    pthread_t holder = holder_;
    const bool is_free = holder == pthread_t{};
    if (!is_free && holder != pthread_self() && holder != stopped) return false;
    if (!holder_.compare_exchange_strong(holder, pthread_self())) return false;
    if (!is_free) was_interrupted_ = true;
    return true;
  }
  void unlock() { holder_.store({}, std::memory_order_release); }

  /// Whether a change was left half made.
  [[nodiscard]] bool was_interrupted() const { return was_interrupted_.load(std::memory_order_relaxed); }

 private:
  __attribute__((noinline)) void wait_and_lock() {
    while (!try_lock()) ::usleep(1);
  }

  std::atomic<pthread_t> holder_{};
  std::atomic<bool> was_interrupted_{false};
};

GPUGUARD_DETAIL_END_INTERNAL
