// Turning a GPU's samples and Xid errors into findings.

#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/base/card_memory.hpp>
#include <gpuguard/detail/base/nvml_api.hpp>
#include <gpuguard/detail/base/process_state.hpp>
#include <gpuguard/detail/base/text.hpp>
#include <gpuguard/detail/checks/check_table.hpp>
#include <gpuguard/detail/checks/findings.hpp>
#include <gpuguard/detail/checks/growth_rules.hpp>
#include <gpuguard/detail/checks/hardware_rules.hpp>
#include <gpuguard/detail/checks/readings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Follows one GPU's verdicts through time, and picks the changes worth telling: a worse status than was last
/// told, and the return to health. The rules see the last `quiet_time` of samples, so a card that flaps stays
/// in one status.
class gpu_verdicts {
 public:
  gpu_verdicts(std::chrono::milliseconds quiet_time, operator_switches switches)
      : quiet_time_(quiet_time), switches_(std::move(switches)) {
    // Strictness is for start-up. A warning must not end a run that is under way.
    switches_.strict = false;
  }

  /// It notes a fault that the driver reports once. A failure stays, and a warning lasts for the quiet time.
  void note_fault(const finding& fault, std::chrono::milliseconds now) {
    if (reported_.status == status::fail) return;
    reported_ = fault;
    reported_at_ = now;
  }

  /// Call after each attempt at a sample, which ended at `now` and `took` that long. It drops the samples
  /// that have aged out.
  [[nodiscard]] std::vector<finding> update(device_snapshot& gpu, std::chrono::milliseconds now,
                                            std::chrono::nanoseconds took) {
    const auto recent = std::find_if(gpu.samples.begin(), gpu.samples.end(),
                                     [&](const device_sample& each) { return now - each.at <= quiet_time_; });
    gpu.samples.erase(gpu.samples.begin(), recent);
    if (took >= slow_reading || now - slowest_at_ > quiet_time_) {
      slowest_ = took;
      slowest_at_ = now;
    }

    tracks_[1].faulty_for = time_spent(gpu, is_crippled_by_heat);
    tracks_[2].faulty_for = time_spent(gpu, is_slowed_by_power);

    std::vector<finding> changes;
    const finding readings = judge_readings(gpu, slowest_);
    if (reported_.status == status::warn && now - reported_at_ > quiet_time_) reported_.status = status::pass;
    follow(tracks_[0], about(device_label(gpu), reported_.status < readings.status ? reported_ : readings),
           true, changes);
    // Without readings the first track has said all that there is to say.
    const bool may_tell = has_reasons(gpu) && !is_undecided(gpu);
    follow(tracks_[1], about(device_label(gpu), judge_thermal(gpu)), may_tell, changes);
    follow(tracks_[2], about(device_label(gpu), judge_power(gpu)), may_tell, changes);
    return changes;
  }

  [[nodiscard]] std::vector<finding> latest() const {
    return {tracks_[0].latest, tracks_[1].latest, tracks_[2].latest};
  }

  [[nodiscard]] bool ends_run(std::chrono::milliseconds fail_after) const {
    const auto fails_for = [](const track& each, std::chrono::milliseconds time) {
      return each.latest.status == status::fail && each.faulty_for >= time;
    };
    const auto patience = std::min(fail_after, quiet_time_ / 2);
    return fails_for(tracks_[0], {}) || fails_for(tracks_[1], patience) || fails_for(tracks_[2], patience);
  }

 private:
  struct track {
    finding latest;
    status told = status::pass;
    std::chrono::milliseconds faulty_for{0};
  };

  static track track_for(const char* check) {
    return {{check, status::unknown, {}, "no sample has been taken yet"}};
  }

  static std::chrono::milliseconds time_spent(const device_snapshot& gpu,
                                              bool (*at_fault)(const device_sample&,
                                                               const device_snapshot&)) {
    std::chrono::milliseconds total{0};
    for (std::size_t i = 1; i < gpu.samples.size(); ++i) {
      const device_sample& before = gpu.samples[i - 1];
      if (at_fault(before, gpu) && at_fault(gpu.samples[i], gpu)) total += gpu.samples[i].at - before.at;
    }
    return total;
  }

  /// A slowdown has just begun, and may yet turn out a blip or a fault. Telling of it now would mean telling
  /// twice.
  static bool is_undecided(const device_snapshot& gpu) {
    const auto slowed = [](const device_sample& sample) { return shows(sample, nvml::any_slowdown); };
    const auto before = std::find_if_not(gpu.samples.rbegin(), gpu.samples.rend(), slowed);
    const auto run = before - gpu.samples.rbegin();
    return run > 0 && (run < lasting_samples || gpu.samples.back().at - before.base()->at < lasting_time);
  }

  void follow(track& own, finding now, bool may_tell, std::vector<finding>& changes) const {
    now.check = own.latest.check;
    // Judged before GPUGUARD_WARN, which would hide the step from a warning to a fault.
    const status judged = switches_.skips(now.check) ? status::skipped : now.status;
    switches_.apply(now, false);
    own.latest = now;
    const bool recovered = judged == status::pass && own.told != status::pass;
    if (!may_tell || (judged >= own.told && !recovered)) return;
    own.told = judged;
    changes.push_back(std::move(now));
  }

  std::chrono::milliseconds quiet_time_;
  operator_switches switches_;
  std::array<track, 3> tracks_{track_for("driver"), track_for("thermal"), track_for("power")};
  std::chrono::nanoseconds slowest_{0};
  std::chrono::milliseconds slowest_at_{0};
  finding reported_ = verdict(status::pass, {});
  std::chrono::milliseconds reported_at_{0};
};

/// Follows what this process holds on one GPU, by NVML. It knows no steps and no lines.
class growth_verdicts {
 public:
  [[nodiscard]] const finding& latest() const { return latest_; }

  /// Returns whether the verdict is news.
  bool update(const card_memory& card, std::chrono::nanoseconds now, std::optional<int> utilization_percent) {
    constexpr int working_percent = 25;
    // A model that is being loaded grows too, but leaves the GPU idle.
    if (!working_since_ &&
        (utilization_percent.value_or(working_percent) >= working_percent || now >= std::chrono::minutes(2)))
      working_since_ = now;
    if (!card.own) {
      latest_ = verdict(status::skipped, "NVML does not say what this process holds");
      return false;
    }
    add_memory_sample(
        samples_, {samples_.empty() ? now : samples_.back().end, now, *card.own, *card.own, 0, *card.own});
    const std::optional<memory_trend> trend =
        find_growth(samples_, working_since_.value_or(now), std::chrono::milliseconds(500));
    const std::uint64_t room = card.capacity - card.used;
    if (trend && is_alarming(*trend, room)) {
      latest_ = verdict(status::warn, growth_by_time_text(*trend, room),
                        cat(grown_text(*trend), "; ", card_memory_text(card)),
                        "free what each step allocates, or allocate it once; `gpuguard run` or a "
                        "gpuguard::recorder names the line");
      const bool is_news = !warned_until_;
      // A leak that pauses is the same leak.
      warned_until_ = now + trend->length;
      return is_news;
    }
    if (warned_until_ && now < *warned_until_) return false;
    latest_ = verdict(status::pass,
                      cat("this process holds ", bytes_text(*card.own), " of ", bytes_text(card.capacity)));
    return std::exchange(warned_until_, std::nullopt).has_value();
  }

 private:
  std::vector<memory_sample> samples_;
  std::optional<std::chrono::nanoseconds> working_since_;
  std::optional<std::chrono::nanoseconds> warned_until_;
  finding latest_ = verdict(status::unknown, "no sample has been taken yet");
};

/// What one of the driver's error reports means for a running job. Nothing for those that an application
/// causes: it may be someone else's, and this one's own faults reach it as CUDA errors.
inline std::optional<finding> judge_xid(unsigned long long xid) {
  const auto told = [xid](status weight, const char* meaning, const char* fix) {
    return verdict(weight, cat("the driver reports Xid ", xid, ": ", meaning),
                   "`dmesg` on the host has the details", fix);
  };
  constexpr const char* leave =
      "restart the job from its last checkpoint on another host; reset the GPU, or restart this one";
  constexpr const char* later = "the job can go on; reset the GPU when it has ended";
  switch (xid) {
    case 13:
    case 31:
    case 43:
    case 45:
    case 68:
      return std::nullopt;
    case 48:
    case 95:
    case 140:
      return told(status::fail, "a memory error that the GPU could not contain", leave);
    case 74:
      return told(status::fail, "an NVLink has failed", leave);
    case 79:
      return told(status::fail, "the GPU has fallen off the bus", leave);
    case 119:
    case 120:
      return told(status::fail, "the GPU's firmware has stopped answering", leave);
    case 63:

    case 92:
    case 94:
      return told(status::warn, "the GPU has found bad memory", later);
    case 64:
      return told(status::warn, "the GPU could not repair its memory",
                  "when the job has ended, take the GPU out of service");
    default:
      return told(status::warn, "a fault in the GPU or its driver",
                  "look the number up in NVIDIA's Xid catalogue");
  }
}

/// One GPU's Xid errors, from now on: NVML does not repeat earlier ones.
class xid_events {
 public:
  xid_events(const nvml_session& session, nvml::device card, bool is_mig_instance)
      : nvml_(session), is_mig_instance_(is_mig_instance) {
    if (card == nullptr || nvml_.create_events(&events_) != nvml::success) return;
    is_listening_ = nvml_.register_events(card, nvml::xid_events, events_) == nvml::success;
  }

  xid_events(const xid_events&) = delete;
  xid_events& operator=(const xid_events&) = delete;

  ~xid_events() {
    if (events_ != nullptr && !process().exiting) nvml_.free_events(events_);
  }

  /// The worst since the last call. It does not wait.
  std::optional<finding> take() {
    // A failing GPU can report without pause.
    constexpr int most_at_once = 64;
    std::optional<finding> worst;
    nvml::event event{};
    for (int i = 0;
         is_listening_ && i < most_at_once && nvml_.next_event(events_, &event, 0) == nvml::success; ++i) {
      std::optional<finding> next = judge_xid(event.xid);
      // A fault in one instance may be a neighbour's. If it is ours, CUDA says so.
      if (next && is_mig_instance_ && event.instance[0] != ~0U) next->status = status::warn;
      if (next && (!worst || next->status < worst->status)) worst = std::move(next);
    }
    return worst;
  }

 private:
  const nvml_session& nvml_;
  bool is_mig_instance_;
  nvml::event_set events_ = nullptr;
  bool is_listening_ = false;
};

GPUGUARD_DETAIL_END_INTERNAL
