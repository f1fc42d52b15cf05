// Running a probe on a thread that can be left behind if the driver never answers.

#pragma once

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include <gpuguard/snapshot.hpp>

#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/loader.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/terminal_text.hpp>
#include <gpuguard/detail/base/threads.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Threads that were given up, and are still inside the driver.
struct stuck_threads {
  static constexpr const char* shared_name = "stuck threads";
  std::atomic<int> count{0};
};

/// The driver's exit handlers may wait for a lock that a stuck thread holds. The others get a while to run:
/// longer in a job that has gone on to succeed, and may be saving its work.
inline void end_process_if_stuck(int status, void*) {
  if (shared_until_fork<stuck_threads>().count == 0) return;
  static int kept_status = 0;
  kept_status = status;
  const auto end_it = [](void*) -> void* {
    ::sleep(kept_status == EXIT_SUCCESS ? 600 : 5);
    ::dprintf(STDERR_FILENO,
              "gpuguard: ending the process, as the driver is stuck and the exit handlers do not finish\n");
    ::_exit(kept_status == EXIT_SUCCESS ? EXIT_FAILURE : kept_status);
  };
  pthread_t thread{};
  start_quiet_thread(thread, end_it, nullptr);
  std::fflush(stdout);
}

/// Runs a probe where its caller can give it up: on a sick node a call into the driver may never return, and
/// nothing can cancel it. So `work` must own all that it touches. What it throws is dropped.
class watched_thread {
 public:
  /// `limit` holds for each call, and 0 lifts it. GPUGUARD_TIMEOUT outranks it.
  __attribute__((cold))
  watched_thread(const char* name, std::chrono::milliseconds limit, std::function<void()> work)
      : limit_(duration_setting("GPUGUARD_TIMEOUT").value_or(limit)) {
    state_->name = name;
    state_->work = std::move(work);
    state_->keeper = state_;
    has_thread_ = start_quiet_thread(thread_, serve, state_.get()) == 0;
    if (has_thread_) return;
    state_->keeper.reset();
    state_->finished.raise();
  }
  watched_thread(const watched_thread&) = delete;
  watched_thread& operator=(const watched_thread&) = delete;
  ~watched_thread() {
    if (has_thread_) state_->finished.raised() ? pthread_join(thread_, nullptr) : pthread_detach(thread_);
  }

  /// False if there is no thread, or it cannot use the loader, as while the caller is a constructor under
  /// `dlopen`. Then it never runs `work`.
  bool has_begun() {
    constexpr std::chrono::milliseconds patience{500};
    if (!has_thread_ || state_->begun.wait_for(patience)) return has_thread_;
    // Another thread may have been loading a library.
    wait_for_loader();
    return state_->begun.wait_for(patience) || state_->claimed.exchange(true);
  }

  /// Ask often. It speaks up about a slow call, and at the limit names it in `driver`.
  bool is_stuck(driver_snapshot& driver) {
    if (state_->finished.raised()) return false;
    const clock::time_point now = clock::now();
    // Time in which the whole process was suspended is not the driver's.
    silence_ += std::min<clock::duration>(now - std::exchange(looked_, now), std::chrono::seconds(1));
    if (const unsigned calls = state_->notice.count; calls != std::exchange(calls_seen_, calls))
      silence_ = {};
    const char* call = state_->notice.latest;
    if (silence_ >= std::chrono::seconds(5) && std::exchange(spoke_at_, calls_seen_) != calls_seen_) {
      const std::string rest = limit_.count() > 0 ? "; giving it up after " + duration_text(limit_) : "";
      std::fprintf(stderr, "gpuguard: still waiting for %s%s\n", call, rest.c_str());
    }
    if (limit_.count() <= 0 || silence_ < limit_) return false;
    driver.stuck_call = call;
    driver.stuck_for = limit_;
    if (!state_->given_up.exchange(true) && shared_until_fork<stuck_threads>().count++ == 0) {
      ::on_exit(end_process_if_stuck, nullptr);
    }
    return true;
  }

  /// Until `flag` is raised or the work has ended. Returns false if it is stuck.
  bool wait_for(waitable_flag& flag, driver_snapshot& driver) {
    while (!flag.wait_for(std::chrono::milliseconds(20)) && !state_->finished.raised()) {
      if (is_stuck(driver)) return false;
    }
    return true;
  }
  bool wait(driver_snapshot& driver) { return wait_for(state_->finished, driver); }

 private:
  using clock = std::chrono::steady_clock;

  struct common {
    const char* name = "";
    std::function<void()> work;
    /// Until the thread has its own reference.
    std::shared_ptr<common> keeper;
    call_notice notice;
    std::atomic<bool> claimed{false};
    std::atomic<bool> given_up{false};
    waitable_flag begun;
    waitable_flag finished;
  };

  static void wait_for_loader() {
    Dl_info ignored{};
    dladdr(&ignored, &ignored);
  }

  static void* serve(void* handed_over) {
    const std::shared_ptr<common> own = std::move(static_cast<common*>(handed_over)->keeper);
    pthread_setname_np(pthread_self(), own->name);
    wait_for_loader();
    if (own->claimed.exchange(true)) return nullptr;
    own->begun.raise();
    const auto work = [&own] { run_or_tell(own->work, [](const char*) {}); };
    own->notice.keep_during(work);
    if (own->given_up.exchange(true)) --shared_until_fork<stuck_threads>().count;
    own->finished.raise();
    return nullptr;
  }

  std::chrono::milliseconds limit_;
  std::shared_ptr<common> state_ = stdx::make_shared<common>();
  pthread_t thread_{};
  bool has_thread_ = false;
  clock::time_point looked_ = clock::now();
  clock::duration silence_{0};
  unsigned calls_seen_ = 0;
  unsigned spoke_at_ = ~0U;
};

/// Returns false, having named the call in `driver`, if it was given up.
__attribute__((cold)) inline bool probe_with_deadline(std::chrono::milliseconds limit,
                                                      const std::function<void()>& work,
                                                      driver_snapshot& driver,
                                                      const std::function<void()>& meanwhile = {}) {
  watched_thread probe("gpuguard-probe", limit, work);
  const bool has_begun = probe.has_begun();
  bool has_ended = false;
  // This also runs if `meanwhile` throws: the process may exit or fork next, with the thread still inside the
  // driver.
  stdx::scope_exit until_ended([&] { has_ended = !has_begun || probe.wait(driver); });
  if (meanwhile) meanwhile();
  until_ended.now();
  if (!has_begun) work();
  return has_ended;
}

GPUGUARD_DETAIL_END_INTERNAL
