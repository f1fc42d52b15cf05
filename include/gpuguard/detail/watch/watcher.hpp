// The work behind a `watch`.

#pragma once

#include <atomic>
#include <chrono>
#include <cstdio>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/watch.hpp>

#include <gpuguard/detail/base/threads.hpp>
#include <gpuguard/detail/checks/report_format.hpp>
#include <gpuguard/detail/checks/sensor_probe.hpp>
#include <gpuguard/detail/timing/merged_tree.hpp>
#include <gpuguard/detail/watch/gpu_health.hpp>
#include <gpuguard/detail/watch/progress_rules.hpp>
#include <gpuguard/detail/watch/scope_follower.hpp>
#include <gpuguard/detail/watch/scope_pace.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The work of a watch's thread, and what it shares with the watch. It outlives the watch while NVML keeps
/// the thread waiting.
class watcher {
 public:
  /// The training loop reads this.
  std::atomic<bool> failing{false};

  watcher(watch_options options, snapshot host, change_marker mark)
      : options_(std::move(options)), host_(std::move(host)), mark_(mark) {
    for (const device_snapshot& gpu : host_.devices) {
      verdicts_.emplace_back(options_.quiet_time, switches_);
      times_.push_back({gpu.ordinal.value_or(0)});
      growth_.emplace_back();
    }
    if (options_.hang_after.count() > 0) {
      follower_.emplace(options_.hang_after);
      progress_ = as_progress(judge_progress({}));
    }
    publish();
  }

  /// The threads keep `own` alive.
  static void start(const std::shared_ptr<watcher>& own, call_site where) {
    own->thread_ = start_named_thread(
        "gpuguard-watch", [own] { own->run(); }, where);
    if (!own->follower_ || own->switches_.skips(progress_check)) return;
    pthread_t thread{};
    std::string reason;
    if (!run_contained(
            [&] {
              thread = start_named_thread(
                  "gpuguard-hang", [own] { own->follow_progress(); }, where);
            },
            reason))
      return warn_once("hang_after", reason);
    pthread_detach(thread);
    own->follower_->start();
    own->is_following_ = true;
  }

  /// Nothing is told once this has returned.
  void stop() {
    stopping_.raise();
    // It waits each time, because the callback may have stopped the watch and still be running.
    { const std::lock_guard wait_for_callback(telling_); }
    if (stopped_.exchange(true)) return;
    if (is_following_) follower_->stop();
    const bool from_callback = pthread_equal(thread_, pthread_self()) != 0;
    if (finished_.wait_for(std::chrono::milliseconds(from_callback ? 0 : 200))) {
      pthread_join(thread_, nullptr);
    } else {
      pthread_detach(thread_);
    }
  }

  /// True in a forked child, which has no thread, and whose locks may be held for ever.
  [[nodiscard]] bool is_inherited() const { return generation_ != process().generation; }

  [[nodiscard]] report latest() {
    const std::lock_guard lock(mutex_);
    report now = latest_;
    if (progress_) {
      // Its thread may not have looked since the GPU went on.
      const bool is_over = is_stalled_ && follower_->has_moved();
      now.findings.push_back(is_over ? as_progress(verdict(status::pass, "it is making progress again"))
                                     : *progress_);
    }
    // The thread cannot tell of a call that it is stuck in.
    const auto silence = clock::now() - published_;
    if (silence > options_.interval + slow_reading && !stopping_.raised()) {
      now.findings.push_back(
          {"driver",
           status::unknown,
           {},
           cat("no sample has come for ", duration_text(silence), ": NVML or the callback is stuck")});
    }
    sort_worst_first(now.findings);
    return now;
  }

  [[nodiscard]] std::vector<throttled_time> times() {
    const std::lock_guard lock(mutex_);
    return times_;
  }

 private:
  using clock = std::chrono::steady_clock;

  void run() {
    nvml_session session;
    session.stay_started();
    std::vector<gpu_sensors> sensors;
    std::deque<xid_events> faults;
    for (device_snapshot& gpu : host_.devices) {
      sensors.emplace_back(session, gpu).read_fixed_values();
      sensors.back().read_reference_clocks();
      faults.emplace_back(session, sensors.back().card(), starts_with(gpu.uuid, "MIG-"));
    }
    std::vector<clock::time_point> sampled(sensors.size(), clock::now());
    std::vector<card_memory> memory(sensors.size());
    do {
      for (std::size_t i = 0; i < sensors.size(); ++i) {
        const bool has_context = may_call_cuda() && has_primary_context(times_[i].device);
        update_card_memory(session, sensors[i].instance(),
                           has_context ? std::optional<std::uint64_t>(0) : std::nullopt, memory[i]);
        follow(i, sensors[i], faults[i], sampled[i], memory[i]);
      }
      follow_pace();
    } while (!stopping_.wait_for(options_.interval) && !process().exiting);
    finished_.raise();
  }

  /// Strictness is for start-up, and must not make a warning end a run that is under way.
  [[nodiscard]] finding as_check(const char* check, std::string_view subject, finding result) const {
    result.check = check;
    operator_switches switches = switches_;
    switches.strict = switches.strict && result.check == progress_check;
    switches.apply(result, false);
    return about(subject, std::move(result));
  }

  [[nodiscard]] finding as_progress(finding result) const {
    return as_check(progress_check, "this process", std::move(result));
  }
  [[nodiscard]] finding growth_of(std::size_t i) const {
    return as_check(growth_check, device_label(host_.devices[i]), growth_[i].latest());
  }
  [[nodiscard]] finding slowdown() const { return as_check(slowdown_check, "this process", pace_.latest()); }

  void follow_pace() {
    const auto now = clock::now();
    if (now < next_pace_ || switches_.skips(slowdown_check)) return;
    const bool is_news = pace_.update(read_scope_sums(), now - began_);
    // The threads wait while their scopes are read, and there may be thousands.
    next_pace_ = now + std::max<clock::duration>(std::chrono::milliseconds(250), 1000 * (clock::now() - now));
    if (!is_news) return;
    publish();
    tell(slowdown());
  }

  /// It runs on a thread of its own, as NVML may be stuck too.
  void follow_progress() {
    while (!stopping_.wait_for(awake_clock::tick) && !process().exiting) {
      const progress_state state = follower_->look();
      const finding now = as_progress(judge_progress(state));
      std::unique_lock lock(mutex_);
      const bool is_news =
          (now.status < status::pass) != (progress_->status < status::pass) || (state.fault && is_stalled_);
      progress_ = now;
      is_stalled_ = !state.fault && now.status < status::pass;
      // A loop that can call `check` is not waiting for data, nor within the scope that is stuck.
      const bool is_stuck = !state.unfinished.empty() && !state.unfinished.front().is_open;
      progress_ends_run_ = now.status == status::fail && (state.fault || is_stuck);
      failing.store(gpus_end_run_ || progress_ends_run_, std::memory_order_release);
      lock.unlock();
      if (is_news) tell(now);
    }
  }

  void follow(std::size_t i, gpu_sensors& sensors, xid_events& faults, clock::time_point& sampled,
              const card_memory& memory) {
    const auto since_start = [this](clock::time_point time) {
      return std::chrono::duration_cast<std::chrono::milliseconds>(time - began_);
    };
    device_snapshot& gpu = host_.devices[i];
    const auto asked = clock::now();
    sensors.read_power_limit();
    sensors.sample(since_start(asked));
    if (const auto fault = faults.take()) verdicts_[i].note_fault(*fault, since_start(asked));
    const auto answered = clock::now();
    if (stopping_.raised()) return;
    if (!gpu.samples.empty()) {
      gpu.samples.back().at = since_start(answered);
      // One sample cannot speak for a long stall.
      count_time(i, answered, std::min<clock::duration>(answered - sampled, 2 * options_.interval));
    }
    sampled = answered;
    std::vector<finding> changes = verdicts_[i].update(gpu, since_start(answered), answered - asked);
    if (growth_[i].update(memory, answered - began_,
                          gpu.samples.empty() ? std::nullopt : gpu.samples.back().utilization_percent) &&
        !switches_.skips(growth_check))
      changes.push_back(growth_of(i));
    publish();
    for (const finding& change : changes) tell(change);
  }

  void count_time(std::size_t i, clock::time_point now, std::chrono::nanoseconds span) {
    const device_sample& sample = host_.devices[i].samples.back();
    if (!sample.clock_event_reasons) return;
    const bool throttled = is_held_back(sample);
    shared_until_fork<sensor_history>().add({times_[i].device, now.time_since_epoch(), span, throttled,
                                             sample.temperature_c, sample.sm_clock_mhz});
    const std::lock_guard lock(mutex_);
    times_[i].watched += span;
    if (throttled) times_[i].throttled += span;
  }

  void publish() {
    report now = report_on(host_);
    bool ends_run = false;
    for (const gpu_verdicts& each : verdicts_) {
      ends_run = ends_run || each.ends_run(options_.fail_after);
      for (finding& result : each.latest()) now.findings.push_back(std::move(result));
    }
    for (std::size_t i = 0; i < growth_.size(); ++i) now.findings.push_back(growth_of(i));
    now.findings.push_back(slowdown());
    sort_worst_first(now.findings);
    const std::lock_guard lock(mutex_);
    latest_ = std::move(now);
    published_ = clock::now();
    gpus_end_run_ = ends_run;
    failing.store(gpus_end_run_ || progress_ends_run_, std::memory_order_release);
  }

  void tell(const finding& change) {
    const std::lock_guard lock(telling_);
    if (stopping_.raised() || process().exiting) return;
    mark_(cat(change.check, " ", to_string(change.status), ": ", change.subject, ": ", change.summary));
    if (options_.log) {
      std::fprintf(stderr, "gpuguard: the watch%s saw a change\n%s", place_text(latest()).c_str(),
                   finding_text(change, {wants_colour(stderr)}).c_str());
    }
    std::string reason;
    if (options_.on_change && !run_contained([&] { options_.on_change(change); }, reason)) {
      warn_once("watch callback", "a watch's callback threw: " + reason);
    }
  }

  const watch_options options_;
  const operator_switches switches_{};
  const clock::time_point began_ = clock::now();
  // The thread's own, once it has started.
  snapshot host_;
  std::vector<gpu_verdicts> verdicts_;
  std::vector<growth_verdicts> growth_;
  scope_pace pace_;
  clock::time_point next_pace_;
  change_marker mark_;
  std::optional<scope_follower> follower_;
  std::atomic<bool> is_following_{false};

  const unsigned generation_ = process().generation;
  pthread_t thread_{};
  std::atomic<bool> stopped_{false};
  waitable_flag stopping_;
  waitable_flag finished_;
  /// Recursive, so that the callback may stop the watch.
  std::recursive_mutex telling_;
  std::mutex mutex_;
  report latest_;
  clock::time_point published_;
  std::optional<finding> progress_;
  bool is_stalled_ = false;
  bool gpus_end_run_ = false;
  bool progress_ends_run_ = false;
  std::vector<throttled_time> times_;
};

GPUGUARD_DETAIL_END_INTERNAL
