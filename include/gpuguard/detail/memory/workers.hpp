#pragma once

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include <gpuguard/detail/erase_if.hpp>
#include <gpuguard/detail/memory/host_limits.hpp>
#include <gpuguard/detail/new_shared.hpp>
#include <gpuguard/detail/process/process_state.hpp>
#include <gpuguard/detail/system/threads.hpp>
#include <gpuguard/memory/copy_threads.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Threads that start when there is work, and end after a second without any.
class worker_pool {
 public:
  static constexpr const char* shared_name = "worker pool";

  struct job {
    std::function<void()> work;
    unsigned wanted = 0;
  };

  void offer(std::shared_ptr<job> task) {
    std::unique_lock lock(mutex_);
    queue_.push_back(std::move(task));
    unlock_and_recruit(lock);
  }

  /// After this no further thread takes up `task`.
  void withdraw(const std::shared_ptr<job>& task) {
    const std::lock_guard lock(mutex_);
    remove(task);
  }

 private:
  void remove(const std::shared_ptr<job>& task) {
    erase_where(queue_, [&](const auto& each) { return each == task; });
  }

  /// Starting a thread takes tens of microseconds, so each one that comes starts two more.
  void unlock_and_recruit(std::unique_lock<std::mutex>& lock) {
    unsigned wanted = 0;
    for (const auto& task : queue_) wanted += task->wanted;
    const unsigned recruits = std::min(wanted, 2U);
    unsigned to_start = 0;
    for (; to_start < recruits && threads_ - busy_ < wanted && threads_ < copy_threads(); ++to_start) {
      ++threads_;
    }
    lock.unlock();

    if (recruits > 0) wake_.notify_all();
    for (; to_start > 0; --to_start) {
      if (start_thread()) continue;
      const std::lock_guard failed(mutex_);
      --threads_;
    }
  }

  bool start_thread() {
    pthread_t thread{};
    const auto serve = [](void* pool) -> void* {
      pthread_setname_np(pthread_self(), "gpuguard-copy");
      static_cast<worker_pool*>(pool)->serve();
      return nullptr;
    };
    const bool started = start_quiet_thread(thread, serve, this) == 0;
    if (cpu_set_t mask; started && read_process_affinity(mask)) {
      pthread_setaffinity_np(thread, sizeof mask, &mask);
    }
    if (started) pthread_detach(thread);
    return started;
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (wake_.wait_for(lock, std::chrono::seconds(1), [this] { return !queue_.empty(); }) &&
           threads_ <= copy_threads()) {
      const std::shared_ptr<job> task = queue_.front();
      if (--task->wanted == 0) remove(task);
      ++busy_;
      unlock_and_recruit(lock);
      task->work();
      lock.lock();
      --busy_;
    }
    --threads_;
    if (!queue_.empty()) wake_.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::shared_ptr<job>> queue_;
  unsigned threads_ = 0;
  unsigned busy_ = 0;
};

/// Invites up to `count` workers to run `work` during a scope. None may come, so the caller must be able to
/// do it alone. Nobody waits for one that has lost its core, so `work` must own what it touches after the
/// scope.
class helpers {
 public:
  helpers(unsigned count, std::function<void()> work) {
    if (count == 0) return;
    job_ = new_shared<worker_pool::job>(worker_pool::job{std::move(work), count});
    pool_.offer(job_);
  }
  helpers(const helpers&) = delete;
  helpers& operator=(const helpers&) = delete;
  ~helpers() {
    if (job_) pool_.withdraw(job_);
  }

 private:
  worker_pool& pool_ = shared_until_fork<worker_pool>();
  std::shared_ptr<worker_pool::job> job_;
};

GPUGUARD_DETAIL_END_INTERNAL
