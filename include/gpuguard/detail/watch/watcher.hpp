#pragma once

#include <atomic>
#include <chrono>
#include <cstdio>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/host/sensor_probe.hpp>
#include <gpuguard/detail/preflight/report_wording.hpp>
#include <gpuguard/detail/system/threads.hpp>
#include <gpuguard/detail/timing/sensor_history.hpp>
#include <gpuguard/detail/watch/gpu_verdicts.hpp>
#include <gpuguard/detail/watch/watch_handle.hpp>
#include <gpuguard/watch/watch_options.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

/// The work of a watch's thread, and what it shares with the watch. It outlives the watch while NVML keeps
/// the thread waiting.
class watcher : public watch_handle {
 public:
  watcher(watch_options options, snapshot host, change_marker mark)
      : options_(std::move(options)), host_(std::move(host)), mark_(mark) {
    const operator_switches switches{};
    for (const device_snapshot& gpu : host_.devices) {
      verdicts_.emplace_back(options_.quiet_time, switches);
      times_.push_back({gpu.ordinal.value_or(0)});
    }
    publish();
  }

  /// The thread keeps `own` alive.
  static void start(const std::shared_ptr<watcher>& own, call_site where) {
    own->thread_ = start_named_thread(
        "gpuguard-watch", [own] { own->run(); }, where);
  }

  /// Nothing is told once this has returned.
  void stop() {
    stopping_.raise();
    // Each time: the callback may have stopped the watch, and still be running.
    { const std::lock_guard wait_for_callback(telling_); }
    if (stopped_.exchange(true)) return;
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
    // The thread cannot tell of a call that it is stuck in.
    const auto silence = clock::now() - published_;
    if (silence > options_.interval + slow_reading && !stopping_.raised()) {
      now.findings.push_back(
          {"driver",
           status::unknown,
           {},
           cat("no sample has come for ", duration_text(silence), ": NVML or the callback is stuck")});
      sort_worst_first(now.findings);
    }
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
    for (device_snapshot& gpu : host_.devices) {
      sensors.emplace_back(session, gpu).read_fixed_values();
      sensors.back().read_reference_clocks();
    }
    std::vector<clock::time_point> sampled(sensors.size(), clock::now());
    do {
      for (std::size_t i = 0; i < sensors.size(); ++i) follow(i, sensors[i], sampled[i]);
    } while (!stopping_.wait_for(options_.interval) && !process().exiting);
    finished_.raise();
  }

  void follow(std::size_t i, gpu_sensors& sensors, clock::time_point& sampled) {
    const auto since_start = [this](clock::time_point time) {
      return std::chrono::duration_cast<std::chrono::milliseconds>(time - began_);
    };
    device_snapshot& gpu = host_.devices[i];
    const auto asked = clock::now();
    sensors.read_power_limit();
    sensors.sample(since_start(asked));
    const auto answered = clock::now();
    if (stopping_.raised()) return;
    if (!gpu.samples.empty()) {
      gpu.samples.back().at = since_start(answered);
      // One sample cannot speak for a long stall.
      count_time(i, answered, std::min<clock::duration>(answered - sampled, 2 * options_.interval));
    }
    sampled = answered;
    const std::vector<finding> changes = verdicts_[i].update(gpu, since_start(answered), answered - asked);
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
    sort_worst_first(now.findings);
    const std::lock_guard lock(mutex_);
    latest_ = std::move(now);
    published_ = clock::now();
    failing.store(ends_run, std::memory_order_release);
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
  const clock::time_point began_ = clock::now();
  // The thread's own, once it has started.
  snapshot host_;
  std::vector<gpu_verdicts> verdicts_;
  change_marker mark_;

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
  std::vector<throttled_time> times_;
};

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
