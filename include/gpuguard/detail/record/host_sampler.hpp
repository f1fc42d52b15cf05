// Sampling the GPUs' sensors and the CPU's scheduler during a recording.

#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <gpuguard/detail/base/peaks_probe.hpp>
#include <gpuguard/detail/base/sysfs.hpp>
#include <gpuguard/detail/checks/gpu_probe.hpp>
#include <gpuguard/detail/record/record_log.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The scheduler's count of the time that a thread was ready but not running; nothing if it keeps none.
inline std::optional<nanoseconds> time_waiting_for_core(std::uint32_t thread, const std::string& root = "") {
  const std::vector<std::string> numbers =
      split(read_system_file(cat(root, "/proc/self/task/", thread, "/schedstat")), " ");
  const auto waited = parse_integer<std::int64_t>(numbers.size() > 1 ? numbers[1] : "");
  return waited ? std::optional(nanoseconds(*waited)) : std::nullopt;
}

/// The kernel adds that time up over the cores. They are held back together, so it is shared out among them.
inline nanoseconds time_over_quota(unsigned cores, const std::string& root = "") {
  std::uint64_t longest = 0;
  for (const std::string& directory : cgroup_directories("cpu", root)) {
    const std::string table = read_system_file(directory + "/cpu.stat");
    longest = std::max({longest, number_after(table, "throttled_usec").value_or(0) * 1000,
                        number_after(table, "throttled_time").value_or(0)});
  }
  return nanoseconds(static_cast<std::int64_t>(longest / std::max(cores, 1U)));
}

/// How active a GPU's units are, by NVML's GPM. It needs no root, but Hopper or later.
class activity_meter {
 public:
  activity_meter(const nvml_session& session, nvml::device card) : nvml_(session), card_(card) {
    is_working_ = card != nullptr && !nvml_.is_partitioned(card) &&
                  nvml_.create_counters(&asked_.earlier) == nvml::success &&
                  nvml_.create_counters(&asked_.later) == nvml::success;
  }
  activity_meter(const activity_meter&) = delete;
  activity_meter& operator=(const activity_meter&) = delete;
  ~activity_meter() {
    for (const nvml::counters each : {asked_.earlier, asked_.later}) {
      if (each != nullptr) nvml_.free_counters(each);
    }
  }

  /// The figures are of the time since the last call, so the first call has none.
  void add_to(device_sample& sample) {
    std::swap(asked_.earlier, asked_.later);
    is_working_ = is_working_ && nvml_.read_counters(card_, asked_.later) == nvml::success;
    if (!is_working_ || !std::exchange(has_earlier_, true)) return;
    asked_.count = 0;
    for (const unsigned id : {nvml::sm_activity, nvml::tensor_activity, nvml::dram_activity})
      asked_.list[asked_.count++] = {id};
    if (nvml_.metrics_between(&asked_) != nvml::success) return;
    const auto percent = [](const nvml::metric& each) {
      const bool is_known = each.status == nvml::success && each.value >= 0 && each.value < 101;
      return is_known ? std::optional(static_cast<int>(std::lround(each.value))) : std::nullopt;
    };
    sample.sm_percent = percent(asked_.list[0]);
    sample.tensor_percent = percent(asked_.list[1]);
    sample.dram_percent = percent(asked_.list[2]);
  }

 private:
  const nvml_session& nvml_;
  nvml::device card_;
  nvml::metrics asked_;
  bool is_working_ = false;
  bool has_earlier_ = false;
};

/// Reads the clocks of the GPUs that have had work, and how the CPU is holding up.
class host_sampler {
 public:
  explicit host_sampler(record_log& log) : log_(log) { nvml_.stay_started(); }

  void sample(nanoseconds at) {
    add_new_gpus();
    std::size_t place = 0;
    for (watched_gpu& gpu : gpus_) {
      gpu.device.samples.clear();
      gpu.sensors.sample(std::chrono::duration_cast<std::chrono::milliseconds>(at));
      for (device_sample& each : gpu.device.samples) gpu.activity.add_to(each);
      log_.edit([&](recording& run) {
        for (const device_sample& each : gpu.device.samples) keep(run.gpus[place].samples, each);
      });
      ++place;
    }
    for (const std::uint32_t thread : log_.launching_threads()) {
      if (const auto waited = time_waiting_for_core(thread)) {
        waited_ += *waited - std::exchange(waited_by_.emplace(thread, *waited).first->second, *waited);
      }
    }
    const cpu_sample now{at, waited_, time_over_quota(cores_)};
    if (!waited_by_.empty()) log_.edit([&](recording& run) { keep(run.cpu, now); });
  }

  void add_new_gpus() {
    const std::vector<std::uint32_t> ordinals = log_.gpus();
    while (gpus_.size() < ordinals.size()) {
      const device_snapshot& device =
          gpus_.emplace_back(nvml_, static_cast<int>(ordinals[gpus_.size()])).device;
      log_.edit([&](recording& run) { run.gpus.push_back(device); });
    }
  }

 private:
  struct watched_gpu {
    watched_gpu(const nvml_session& session, int ordinal)
        : device(probe_cuda_device(ordinal)), sensors(session, device), activity(session, sensors.card()) {
      sensors.read_fixed_values();
      sensors.read_reference_clocks();
      const gpu_peaks peaks = read_peaks(ordinal);
      if (peaks.processors > 0) device.processors = peaks.processors;
      if (peaks.clock_mhz > 0) device.rated_sm_clock_mhz = peaks.clock_mhz;
      if (peaks.bytes_per_second > 0) device.memory_bytes_per_second = peaks.bytes_per_second;
    }

    device_snapshot device;
    gpu_sensors sensors;
    activity_meter activity;
  };

  template <class Sample>
  static void keep(std::vector<Sample>& samples, const Sample& sample) {
    constexpr std::ptrdiff_t most_samples = 4000;
    if (samples.size() >= most_samples) samples.erase(samples.begin(), samples.begin() + most_samples / 2);
    samples.push_back(sample);
  }

  record_log& log_;
  nvml_session nvml_;
  std::list<watched_gpu> gpus_;
  unsigned cores_ = std::thread::hardware_concurrency();
  std::map<std::uint32_t, nanoseconds> waited_by_;
  nanoseconds waited_{0};
};

GPUGUARD_DETAIL_END_INTERNAL
