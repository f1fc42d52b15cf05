#pragma once

#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstring>
#include <functional>
#include <mutex>
#include <utility>

#include <gpuguard/detail/errors/raise.hpp>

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

GPUGUARD_DETAIL_END_INTERNAL
