#pragma once

#include <sched.h>

#include <atomic>
#include <chrono>
#include <memory>

#include <gpuguard/detail/memory/workers.hpp>
#include <gpuguard/detail/new_shared.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Whether the workers would have to share their cores, as beside data loaders. The load average cannot tell,
/// since in a container it counts CPUs that are not ours. So a few workers offer their cores, and see whether
/// anyone takes them.
class crowding {
 public:
  static constexpr const char* shared_name = "crowding";

  [[nodiscard]] bool is_crowded() const { return is_crowded_.load(std::memory_order_relaxed); }

  [[nodiscard]] bool is_looking() const { return scouts_out_; }
  /// The answer is missing or old, as before a checkpoint.
  [[nodiscard]] bool is_unknown() const { return clock::now() - looked_.load() > std::chrono::seconds(1); }

  /// It never waits; the answer follows within a time slice. Call it between copies, whose workers would
  /// count.
  void look_again() {
    const clock::time_point now = clock::now();
    if (now - looked_.load() < std::chrono::milliseconds(50) || scouts_out_.exchange(true)) return;
    looked_ = now;
    constexpr unsigned scouts = 4;
    reported_ = displaced_ = 0;
    const auto scout = [this] {
      if (loses_its_core() && ++displaced_ == scouts / 2) is_crowded_ = true;
      if (++reported_ < scouts) return;
      is_crowded_ = displaced_ >= scouts / 2;
      scouts_out_ = false;
    };
    shared_until_fork<worker_pool>().offer(new_shared<worker_pool::job>(worker_pool::job{scout, scouts}));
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

  std::atomic<bool> is_crowded_{false};
  std::atomic<clock::time_point> looked_{clock::time_point()};
  std::atomic<bool> scouts_out_{false};
  std::atomic<unsigned> reported_{0};
  std::atomic<unsigned> displaced_{0};
};

GPUGUARD_DETAIL_END_INTERNAL
