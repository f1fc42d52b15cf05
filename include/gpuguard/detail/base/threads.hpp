// Starting threads, waking them, and a mutex that knows about fork.

#pragma once

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstring>
#include <functional>
#include <mutex>
#include <utility>

#include <gpuguard/detail/base/errors.hpp>
#include <gpuguard/detail/base/process_state.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Starts a thread that takes none of the application's signals. Returns 0 or an errno value.
inline int start_quiet_thread(pthread_t& thread, void* (*body)(void*), void* argument) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  for (const int fault : {SIGSEGV, SIGBUS}) sigdelset(&all, fault);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const int failure = pthread_create(&thread, nullptr, body, argument);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return failure;
}

/// The same for a function object, which the thread keeps until it ends. Throws `error` if it cannot start.
inline pthread_t start_named_thread(const char* name, std::function<void()> work, call_site where) {
  struct task {
    const char* name;
    std::function<void()> work;
  };
  auto* const handed_over = new task{name, std::move(work)};
  const auto body = [](void* argument) -> void* {
    const task own = std::move(*static_cast<task*>(argument));
    delete static_cast<task*>(argument);
    pthread_setname_np(pthread_self(), own.name);
    own.work();
    return nullptr;
  };
  pthread_t thread{};
  if (const int failure = start_quiet_thread(thread, body, handed_over)) {
    delete handed_over;
    throw_or_exit(error(cat("cannot start the thread ", name, ": ", std::strerror(failure)),
                        error_source::host, failure),
                  where);
  }
  return thread;
}

/// Raised once, and waited for.
class waitable_flag {
 public:
  void raise() {
    const std::lock_guard lock(mutex_);
    raised_ = true;
    changed_.notify_all();
  }

  /// Returns whether it has been raised.
  bool wait_for(std::chrono::nanoseconds patience) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, patience, [this] { return raised_; });
  }

  [[nodiscard]] bool raised() {
    const std::lock_guard lock(mutex_);
    return raised_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool raised_ = false;
};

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
    // The order matters: a thread that is already waiting in `exit` has taken no lock since.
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
