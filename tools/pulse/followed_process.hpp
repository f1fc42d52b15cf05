#pragma once

#include <chrono>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/explain.hpp>

#include "pulse/accountant.hpp"
#include "pulse/hook_shares.hpp"
#include "pulse/saved_pulse.hpp"
#include "pulse/window_steps.hpp"

namespace pulse {

/// The pulse of one process, as its parts come in. It keeps the account, and says when a window is due.
class followed_process {
 public:
  /// No process of the run is older than `run_began`, which is on the steady clock.
  explicit followed_process(std::chrono::nanoseconds run_began) : run_began_(run_began) {}
  followed_process(const followed_process&) = delete;
  followed_process& operator=(const followed_process&) = delete;
  ~followed_process() = default;

  /// Throws `input_error`.
  void add(const part& next);
  /// It has gone without a last part, at that time on the steady clock, or else some time before it.
  void note_end(std::chrono::nanoseconds when, bool is_exact);

  /// It says yes once for each window that is due: the steps have become slower, or other work has taken
  /// their place.
  [[nodiscard]] bool wants_window();
  /// How long one that was asked for need last.
  [[nodiscard]] std::chrono::nanoseconds longest_window() const;
  /// Any window will do. Returns whether it shows another loop than the earlier ones did.
  bool take_window(const gpuguard::recording& window);

  /// What has changed since the last call: a slowdown, its end, or pauses that take much of the run.
  [[nodiscard]] std::vector<gpuguard::step_finding> take_news();

  [[nodiscard]] bool has_launched() const { return has_launched_; }
  [[nodiscard]] bool is_in_window() const { return is_in_window_; }
  [[nodiscard]] bool has_ended() const { return has_ended_; }
  [[nodiscard]] const hangs::process_identity& identity() const { return latest_.process; }
  [[nodiscard]] gpuguard::framework framework() const { return framework_; }
  [[nodiscard]] std::chrono::nanoseconds step() const;

  /// These two are as of now, which for the second is on the steady clock.
  [[nodiscard]] gpuguard::recorded_run account() const { return account_of(settled()); }
  [[nodiscard]] saved_pulse summary(std::chrono::nanoseconds now) const;

 private:
  using nanoseconds = std::chrono::nanoseconds;

  struct held_moment {
    moment what;
    std::vector<launch_count> launches;
  };

  struct kernel_facts {
    bool is_product = false;
    bool is_half = false;
    std::size_t place = step_counter::no_place;
  };

  const kernel_facts& facts_of(gpuguard::text_id kernel);
  void count(const held_moment& next);
  void adopt(const window_steps& steps);
  void judge_change(const window_steps& steps);
  [[nodiscard]] std::optional<gpuguard::pace_change> untold_change() const;
  [[nodiscard]] accountant settled() const;
  [[nodiscard]] gpuguard::recorded_run account_of(const accountant& books) const;

  const nanoseconds run_began_;
  /// It has no tables and no ticks.
  part latest_;
  gpuguard::framework framework_ = gpuguard::framework::cuda;
  gpuguard::stack_id last_stack_ = gpuguard::stack_id::none;
  nanoseconds now_{0};
  nanoseconds window_began_{0};
  bool is_in_window_ = false;
  bool has_launched_ = false;
  bool has_ended_ = false;

  stack_labels labels_;
  std::vector<std::optional<kernel_facts>> kernels_;
  /// Until a window has shown the beat, nothing can be counted.
  std::deque<held_moment> held_;
  beat beat_;
  step_counter counter_;
  accountant books_{labels_};

  gpuguard::step_profile first_;
  /// It begins with the first step.
  std::optional<hook_shares> hooks_;
  std::optional<saved_step> last_window_;
  std::optional<gpuguard::recorded_slowdown> slowdown_;
  /// It has been seen in the pulse, and waits for its window.
  std::optional<gpuguard::pace_change> suspected_;
  /// The latest window has not borne it out.
  bool is_refuted_ = false;
  bool awaits_window_ = false;
  nanoseconds next_window_{0};
  nanoseconds patience_ = std::chrono::seconds(15);
  bool is_slowdown_news_ = false;
  nanoseconds next_look_at_pauses_ = std::chrono::minutes(1);
};

}  // namespace pulse
