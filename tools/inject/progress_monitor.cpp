#include "inject/progress_monitor.hpp"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/process_state.hpp>
#include <gpuguard/detail/base/threads.hpp>

#include "common/fork_gate.hpp"
#include "common/run_protocol.hpp"
#include "hangs/observe.hpp"
#include "hangs/progress_listener.hpp"
#include "hangs/state_file.hpp"
#include "inject/own_rank.hpp"

namespace inject {
namespace {

using namespace std::chrono_literals;
using namespace gpuguard::detail;

/// Two of its threads each do one thing that can get stuck: ask the driver, or write to a shared disk. The
/// third keeps the time.
class progress_monitor final : public service {
 public:
  explicit progress_monitor(std::chrono::milliseconds hang_after)
      : tracker_(hang_after, hangs::progress_listener::number_of) {
    saved_.process = hangs::identify_this_process(run_directory_);
    take_place(own_place_in_job(), saved_.process);
    saved_.progress.limit = hang_after;
    saved_.began = hangs::wall_clock_now();
  }

 private:
  void begin() override {
    const std::lock_guard no_fork(common::fork_gate());
    saved_.not_watched = listener_.join();
    const bool is_listening = saved_.not_watched.empty();
    end_at_exit();
    start_thread("gpuguard-state", [this] { keep_state(); });
    start_thread("gpuguard-share", [this] { keep_shared_file(); });
    is_listening ? start_thread("gpuguard-poll", [this] { keep_polling(); }) : has_stopped_polling_.raise();
  }

  void end(int exit_status, bool is_abrupt) override {
    is_leaving_ = true;
    // Under `_exit` this thread may hold the lock already.
    if (is_abrupt) return;
    write_soon([&] { saved_.exit_status = exit_status; });
    ending_.raise();
    has_stopped_polling_.wait_for(2s);
  }

  void on_failure(const char* reason) override {
    warn_once("progress", cat("no longer watching for hangs: ", reason));
    stop_watching(reason);
  }

  void stop_watching(const std::string& reason) {
    {
      const std::lock_guard lock(mutex_);
      if (saved_.not_watched.empty()) saved_.not_watched = reason;
    }
    ending_.raise();
    listener_.leave();
  }

  /// A thread of the program calls this, and a slow disk must not hold it for long. `change` is made under
  /// the lock.
  template <class Change>
  void write_soon(Change change) {
    std::unique_lock lock(mutex_);
    change();
    const std::uint64_t request = ++writes_wanted_;
    changed_.notify_all();
    changed_.wait_for(lock, 1s, [&] { return writes_made_ >= request; });
  }

  void on_fault() {
    const thread_place place = threads_.own_place();
    write_soon([&] { failed_call_ = place; });
  }

  void keep_polling() {
    bool had_launched = false;
    while (!ending_.wait_for(awake_clock::tick)) {
      // Once the listener has left, a context could end unseen, and its events with it.
      cupti_link::own().visit(listener_role::progress, [this](cupti_listener&) { tracker_.poll(); });
      if (tracker_.launches() > 0 && !std::exchange(had_launched, true)) end_at_exit();
    }
    listener_.leave();
    has_stopped_polling_.raise();
  }

  void keep_state() {
    hangs::state_file file(run_directory_, saved_.process);
    std::vector<thread_place> places;
    for (std::uint64_t ticks = 0;; ++ticks) {
      const std::optional<job_place> place =
          ticks % 5 == 1 ? std::optional(own_place_in_job()) : std::nullopt;
      std::unique_lock lock(mutex_);
      if (place) take_place(*place, saved_.process);
      if (ticks > 0)
        changed_.wait_for(lock, awake_clock::tick, [this] { return writes_wanted_ > writes_passed_on_; });
      const std::uint64_t request = writes_wanted_;
      const bool is_urgent = request > writes_passed_on_;
      const std::optional<thread_place> failed_call = failed_call_;
      hangs::saved_state state = saved_;
      lock.unlock();

      // The wait for its last report is no hang.
      if (!is_leaving_) tracker_.advance(threads_.time_calls());
      if (state.not_watched.empty()) state.progress = tracker_.state(threads_.is_any_waiting());
      const bool was_examined = !places.empty();
      if (!state.progress.is_examined) places.clear();
      if (state.progress.is_examined && !was_examined && !state.exit_status) {
        // Where the GPU has nothing left to do, a call gets the blame only if it has lasted.
        places = threads_.places(state.progress.unfinished.empty() ? state.progress.limit / 2 : 0ms);
      }
      state.progress.threads = failed_call ? std::vector{*failed_call} : places;
      state.written = hangs::wall_clock_now();
      // Without the directory, `gpuguard run` has ended.
      if (const int failure = file.write(state); failure != ENOENT) tell_of(failure, file);

      lock.lock();
      writes_passed_on_ = request;
      // A shared disk is written once a second.
      if (is_urgent || ticks % 5 == 0 || was_examined == places.empty()) to_share_ = state;
      changed_.notify_all();
      if (state.exit_status) return;
    }
  }

  void keep_shared_file() {
    hangs::state_file file(state_directory_, saved_.process);
    for (std::unique_lock lock(mutex_);; changed_.notify_all()) {
      changed_.wait(lock, [this] { return to_share_.has_value(); });
      const hangs::saved_state state = *std::exchange(to_share_, std::nullopt);
      const std::uint64_t request = writes_passed_on_;
      lock.unlock();
      tell_of(file.write(state), file);
      lock.lock();
      writes_made_ = request;
    }
  }

  static void tell_of(int failure, const hangs::state_file& file) {
    if (failure != 0) warn_once(file.path(), write_failure_text(file.path(), failure) + "; the job goes on");
  }

  const std::string run_directory_ = setting(common::directory_variable);
  const std::string state_directory_ = setting(common::state_variable);
  hangs::work_tracker tracker_;
  hangs::host_threads threads_;
  hangs::progress_listener listener_{tracker_, threads_, [this] { on_fault(); },
                                     [this] { stop_watching(wanted_by_another); }};

  std::atomic<bool> is_leaving_{false};
  waitable_flag ending_;
  waitable_flag has_stopped_polling_;

  std::mutex mutex_;
  std::condition_variable changed_;
  hangs::saved_state saved_;
  std::optional<thread_place> failed_call_;
  std::uint64_t writes_wanted_ = 0;
  std::uint64_t writes_passed_on_ = 0;
  std::uint64_t writes_made_ = 0;
  std::optional<hangs::saved_state> to_share_;
};

}  // namespace

std::unique_ptr<service> make_progress_monitor() {
  const auto hang_after = parse_integer<std::int64_t>(setting(common::hang_after_variable));
  if (!hang_after || ::access(setting(common::directory_variable).c_str(), W_OK) != 0) return nullptr;
  return std::make_unique<progress_monitor>(std::chrono::milliseconds(*hang_after));
}

}  // namespace inject
