// The threads that share a large copy, and how many the host can bear.

#pragma once

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/memory.hpp>

#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/process_state.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/sysfs.hpp>
#include <gpuguard/detail/base/threads.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct memory_room {
  std::uint64_t bytes = std::numeric_limits<std::uint64_t>::max();
  const char* limited_by = "the host";
};

/// How much more this process can touch before the OOM killer comes. Cache that can be reclaimed counts as
/// free.
__attribute__((cold)) inline memory_room host_memory_room(const std::string& root = "") {
  memory_room room;
  const std::string meminfo = read_system_file(root + "/proc/meminfo");
  if (const auto available_kib = number_after(meminfo, "MemAvailable")) room.bytes = *available_kib * 1024;

  for (const std::string& group : cgroup_directories("memory", root)) {
    auto limit = number_in_file(group + "/memory.max");
    const bool version_2 = limit.has_value();
    if (!version_2) limit = number_in_file(group + "/memory.limit_in_bytes");
    if (!limit) continue;
    const std::string statistics = read_system_file(group + "/memory.stat");
    std::uint64_t used =
        number_in_file(group + (version_2 ? "/memory.current" : "/memory.usage_in_bytes")).value_or(0);
    for (const char* cache : {"active_file", "inactive_file", "slab_reclaimable"}) {
      used -= std::min(used, number_after(statistics, cat(version_2 ? "" : "total_", cache)).value_or(0));
    }
    const std::uint64_t left = *limit - std::min(*limit, used);
    if (left < room.bytes) room = {left, "this process's cgroup"};
  }
  return room;
}

/// Why the process cannot touch `bytes` more; empty if it can.
inline std::string lack_of_host_memory(std::size_t bytes) {
  const memory_room room = host_memory_room();
  // Page tables and the driver's own bookkeeping need a little on top.
  return bytes + bytes / 100 > room.bytes
             ? cat(room.limited_by, " has only ", bytes_text(room.bytes), " available")
             : "";
}

/// The main thread's mask: the calling thread may be one that the application has bound to a single core.
/// It fails only on a machine with more CPUs than the mask holds.
inline bool read_process_affinity(cpu_set_t& mask) {
  return sched_getaffinity(::getpid(), sizeof mask, &mask) == 0;
}

/// How many threads can really run at once: the affinity mask, cut to the cgroup's CPU quota.
inline unsigned usable_cpus(const std::string& root = "") {
  cpu_set_t mask;
  std::uint64_t cpus =
      read_process_affinity(mask) ? static_cast<std::uint64_t>(CPU_COUNT(&mask)) : CPU_SETSIZE;
  if (const auto quota = cpu_quota(root); quota && *quota < CPU_SETSIZE)
    cpus = std::min(cpus, static_cast<std::uint64_t>(*quota));
  return static_cast<unsigned>(std::max<std::uint64_t>(cpus, 1));
}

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
    stdx::erase_if(queue_, [&](const auto& each) { return each == task; });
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
    job_ = stdx::make_shared<worker_pool::job>(worker_pool::job{std::move(work), count});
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

/// Whether the workers would have to share their cores, as beside data loaders. The load average cannot tell,
/// since in a container it counts CPUs that are not ours. So a few workers offer their cores, and see whether
/// anyone takes them.
class cpu_contention {
 public:
  static constexpr const char* shared_name = "CPU contention";

  [[nodiscard]] bool is_contended() const { return is_contended_.load(std::memory_order_relaxed); }

  [[nodiscard]] bool is_looking() const { return is_probing_; }
  /// The answer is missing or old, as before a checkpoint.
  [[nodiscard]] bool is_unknown() const { return clock::now() - looked_.load() > std::chrono::seconds(1); }

  /// It never waits; the answer follows within a time slice. Call it between copies, whose workers would
  /// count.
  void look_again() {
    const clock::time_point now = clock::now();
    if (now - looked_.load() < std::chrono::milliseconds(50) || is_probing_.exchange(true)) return;
    looked_ = now;
    constexpr unsigned probes = 4;
    reported_ = displaced_ = 0;
    const auto probe = [this] {
      if (loses_its_core() && ++displaced_ == probes / 2) is_contended_ = true;
      if (++reported_ < probes) return;
      is_contended_ = displaced_ >= probes / 2;
      is_probing_ = false;
    };
    shared_until_fork<worker_pool>().offer(
        stdx::make_shared<worker_pool::job>(worker_pool::job{probe, probes}));
  }

 private:
  using clock = std::chrono::steady_clock;

  static bool loses_its_core() {
    using namespace std::chrono_literals;
    const clock::time_point began = clock::now();
    while (clock::now() - began < 100us) sched_yield();
    // No scheduler gives a shorter slice.
    return clock::now() - began > 700us;
  }

  std::atomic<bool> is_contended_{false};
  std::atomic<clock::time_point> looked_{clock::time_point()};
  std::atomic<bool> is_probing_{false};
  std::atomic<unsigned> reported_{0};
  std::atomic<unsigned> displaced_{0};
};

GPUGUARD_DETAIL_END_INTERNAL
