#pragma once

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

#include <gpuguard/detail/memory/host_limits.hpp>
#include <gpuguard/detail/process/process_state.hpp>
#include <gpuguard/detail/process/settings.hpp>
#include <gpuguard/detail/system/threads.hpp>

namespace gpuguard { inline namespace v1 {
namespace detail {

struct copy_thread_setting {
  static constexpr const char* shared_name = "copy threads";
  // More threads than this only contend for memory bandwidth.
  static constexpr unsigned most_by_default = 16;

  std::atomic<unsigned> wanted{count_setting("GPUGUARD_COPY_THREADS").value_or(0)};
};

/// Counted again after a fork: workers are often given CPUs of their own.
struct cpu_count {
  static constexpr const char* shared_name = "CPU count";
  std::atomic<unsigned> cpus{usable_cpus()};
};

}  // namespace detail

/// The most threads that staged copies and large allocations use between them. 0 restores the default: one
/// fewer than the CPUs that the affinity mask and cgroup quota allow, and at most 16. It never exceeds those
/// CPUs.
inline void set_copy_threads(unsigned count) {
  detail::shared<detail::copy_thread_setting>().wanted = count;
  detail::shared_until_fork<detail::cpu_count>().cpus = detail::usable_cpus();
}

[[nodiscard]] inline unsigned copy_threads() {
  const unsigned cpus = detail::shared_until_fork<detail::cpu_count>().cpus;
  const unsigned wanted = detail::shared<detail::copy_thread_setting>().wanted;
  return wanted != 0 ? std::min(wanted, cpus)
                     : std::clamp(cpus - 1, 1U, detail::copy_thread_setting::most_by_default);
}

namespace detail {

/// Threads that start when there is work, and end after a second without any.
class worker_pool {
 public:
  static constexpr const char* shared_name = "worker pool";

  struct job {
    std::function<void()> work;
    unsigned wanted = 0;
    std::atomic<unsigned> running{0};
  };

  void offer(job& task) {
    std::unique_lock lock(mutex_);
    queue_.push_back(&task);
    unlock_and_recruit(lock);
  }

  /// After this no thread is in `task`, and none will enter it.
  void withdraw(job& task) {
    {
      const std::lock_guard lock(mutex_);
      queue_.erase(std::remove(queue_.begin(), queue_.end(), &task), queue_.end());
    }
    while (task.running.load(std::memory_order_acquire) != 0) sched_yield();
  }

 private:
  /// Starting a thread takes tens of microseconds, so each one that comes starts two more.
  void unlock_and_recruit(std::unique_lock<std::mutex>& lock) {
    unsigned wanted = 0;
    for (const job* task : queue_) wanted += task->wanted;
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
      job& task = *queue_.front();
      if (--task.wanted == 0) queue_.pop_front();
      ++task.running;
      ++busy_;
      unlock_and_recruit(lock);
      task.work();
      lock.lock();
      --busy_;
      task.running.fetch_sub(1, std::memory_order_release);
    }
    --threads_;
    if (!queue_.empty()) wake_.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<job*> queue_;
  unsigned threads_ = 0;
  unsigned busy_ = 0;
};

/// Has up to `count` workers run `work` during a scope. None may come, so the caller must be able to do it
/// alone.
class helpers {
 public:
  helpers(unsigned count, std::function<void()> work) {
    job_.work = std::move(work);
    job_.wanted = count;
    if (count > 0) pool_.offer(job_);
  }
  helpers(const helpers&) = delete;
  helpers& operator=(const helpers&) = delete;
  ~helpers() { pool_.withdraw(job_); }

  [[nodiscard]] unsigned at_work() const { return job_.running.load(std::memory_order_relaxed); }

 private:
  worker_pool& pool_ = shared_until_fork<worker_pool>();
  worker_pool::job job_;
};

}  // namespace detail
}}  // namespace gpuguard::v1
