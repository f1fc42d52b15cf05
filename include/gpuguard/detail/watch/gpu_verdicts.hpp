#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/preflight/operator_switches.hpp>
#include <gpuguard/detail/rules/power.hpp>
#include <gpuguard/detail/rules/readings.hpp>
#include <gpuguard/detail/rules/thermal.hpp>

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

  /// For a fault that the driver reports once. A failure stays, and a warning lasts for the quiet time.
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

GPUGUARD_DETAIL_END_INTERNAL
