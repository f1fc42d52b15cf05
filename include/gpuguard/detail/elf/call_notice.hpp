#pragma once

#include <atomic>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Where a thread writes down each call into a library, so that another can name the one that never returns.
class call_notice {
 public:
  std::atomic<const char*> latest{"loading NVIDIA's libraries"};
  std::atomic<unsigned> count{0};

  /// Runs `work` with this as its thread's notice.
  template <class Work>
  void keep_during(Work& work) {
    own() = this;
    ++in_use();
    work();
    --in_use();
    own() = nullptr;
  }

  /// Nearly always this is one load.
  static void note(const char* call) {
    if (in_use().load(std::memory_order_relaxed) != 0) write_down(call);
  }

 private:
  __attribute__((noinline, cold)) static void write_down(const char* call) {
    if (own() == nullptr) return;
    own()->latest = call;
    ++own()->count;
  }

  static std::atomic<int>& in_use() {
    static std::atomic<int> notices{0};
    return notices;
  }
  static call_notice*& own() {
    thread_local call_notice* notice = nullptr;
    return notice;
  }
};

GPUGUARD_DETAIL_END_INTERNAL
