#include "inject/windows.hpp"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/record/session.hpp>

#include "common/fork_gate.hpp"
#include "common/run_protocol.hpp"
#include "inject/hand_over.hpp"
#include "inject/own_rank.hpp"
#include "inject/steadiness.hpp"

namespace inject {
namespace {

using namespace std::chrono_literals;
using namespace gpuguard::detail;
using steady_clock = std::chrono::steady_clock;

std::optional<common::schedule> read_schedule() {
  const std::vector<std::string> words = split(setting(common::schedule_variable), " ");
  if (words.size() != 3) return std::nullopt;
  const auto time = [&words](std::size_t place) {
    return std::chrono::milliseconds(parse_integer<std::int64_t>(words[place]).value_or(0));
  };
  return common::schedule{time(0), time(1), time(2)};
}

class window_recorder final : public service {
 public:
  window_recorder(common::schedule times, const std::string& directory) : times_(times), files_(directory) {}

  [[nodiscard]] bool is_wanted() const { return files_.is_wanted(); }

 private:
  static constexpr std::chrono::seconds longest_report{10};

  void begin() override {
    files_.mark(0, common::started_suffix);
    note_rank();
    // It opens here and now, to see the context being made.
    if (times_.after == 0ms) open_window();
    const auto keep = [this] {
      contained([this] { keep_windows(); });
      session_.reset();
      has_handed_over_.raise();
      contained([this] { files_.wait_for_report(longest_report); });
      was_reported_.raise();
    };
    contained([&] { start_thread("gpuguard-run", keep); }) ? end_at_exit() : session_.reset();
  }

  /// Our thread does the work, and may never finish it: a signal handler can exit with a lock held.
  void end(std::optional<int>) override {
    ending_.raise();
    if (has_handed_over_.wait_for(5s)) was_reported_.wait_for(longest_report);
  }

  void on_failure(const char* reason) override { warn_once("run", cat("recording has failed: ", reason)); }

  void note_rank() {
    const std::optional<int> rank = own_place_in_job().rank;
    if (rank >= 0 && std::exchange(rank_, rank) != rank) files_.mark(*rank, common::rank_suffix);
  }

  void open_window() {
    const std::lock_guard no_fork(common::fork_gate());
    opened_ = steady_clock::now();
    session_ = std::make_unique<session>(started_by::command);
  }

  void keep_windows() {
    for (steady_clock::time_point due = began_ + times_.after;;
         due = std::max(due + times_.every, steady_clock::now())) {
      if (!session_) {
        if (ending_.wait_for(due - steady_clock::now())) return;
        open_window();
        end_at_exit();
      }
      wait_for_window();
      if (!close_window() || times_.every == 0ms) return;
    }
  }

  void wait_for_window() {
    const bool is_timed = times_.length > 0ms;
    nanoseconds next_look = 500ms;
    std::uint64_t work_saved = 0;
    for (nanoseconds pause = 100ms; session_->is_recording();) {
      const nanoseconds left = times_.length - (steady_clock::now() - opened_);
      if (ending_.wait_for(is_timed ? std::min(pause, left) : pause) || (is_timed && left <= pause)) return;
      const steady_clock::time_point now = steady_clock::now();
      const bool is_look_due = now - opened_ >= next_look;
      if (is_look_due) {
        end_at_exit();
        // Where nothing ever settles, looking must not cost a core.
        next_look = now - opened_ + std::clamp<nanoseconds>((now - opened_) / 10, 500ms, 10s);
      }
      const std::uint64_t work_seen = session_->work_seen();
      const bool has_news = std::exchange(work_saved, work_seen) != work_seen;
      if (!has_news && (is_timed || !is_look_due)) continue;
      gpuguard::recording run = session_->so_far();
      if (is_look_due && !is_timed && has_steady_steps(run, now - opened_)) return;
      if (has_news) save_partial(std::move(run));
      pause = std::clamp<nanoseconds>(20 * (steady_clock::now() - now), 100ms, 1s);
    }
  }

  void save_partial(gpuguard::recording run) {
    note_rank();
    run.rank = rank_;
    run.problem =
        "the process ended without handing it over, as by a signal, so its last moments are missing";
    {
      const std::lock_guard no_fork(common::fork_gate());
      make_portable(run, list_loaded_modules());
    }
    files_.leave(windows_, common::partial_suffix, to_json(run));
  }

  /// Returns whether there may be another.
  bool close_window() {
    const std::lock_guard no_fork(common::fork_gate());
    gpuguard::recording run = std::exchange(session_, nullptr)->finish();
    note_rank();
    run.rank = rank_;
    files_.leave(windows_++, common::recording_suffix, to_json(run));
    if (!run.work.empty() && !std::exchange(has_looked_inside_, true)) {
      gpuguard::requirements needs;
      needs.devices = {static_cast<int>(run.work.back().gpu)};
      files_.leave(0, common::snapshot_suffix, to_json(gpuguard::take_snapshot(needs)));
    }
    return run.problem.empty() && files_.is_wanted();
  }

  const common::schedule times_;
  const steady_clock::time_point began_ = steady_clock::now();
  hand_over files_;
  waitable_flag ending_;
  waitable_flag has_handed_over_;
  waitable_flag was_reported_;

  std::unique_ptr<session> session_;
  steady_clock::time_point opened_;
  std::optional<int> rank_;
  int windows_ = 0;
  bool has_looked_inside_ = false;
};

}  // namespace

std::unique_ptr<service> make_window_recorder() {
  const std::optional<common::schedule> times = read_schedule();
  if (!times) return nullptr;
  auto made = std::make_unique<window_recorder>(*times, setting(common::directory_variable));
  if (!made->is_wanted()) return nullptr;
  return made;
}

}  // namespace inject
