#pragma once

#include <unistd.h>

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

#include <gpuguard/detail/host/load/link_meter.hpp>
#include <gpuguard/detail/host/load/ordinary_work.hpp>
#include <gpuguard/detail/host/sensor_probe.hpp>
#include <gpuguard/detail/system/threads.hpp>
#include <gpuguard/host/load/load_test.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

/// Samples GPUs on a thread of its own while the caller loads them, and adds what it saw to their snapshots.
class load_sampler {
 public:
  using clock = std::chrono::steady_clock;
  using predicate = bool (*)(const device_snapshot&);

  load_sampler(std::vector<device_snapshot>& gpus, predicate has_had_enough, call_site where)
      : gpus_(gpus), has_had_enough_(has_had_enough) {
    for (device_snapshot& gpu : gpus) {
      sensors_.emplace_back(session_, gpu).read_reference_clocks();
      meters_.push_back(std::make_unique<link_meter>(gpu.ordinal.value_or(0)));
      // Once before the load, whose own copies might hide the link's rate.
      meters_.back()->measure(gpu.pcie);
    }
    began_ = clock::now();
    thread_ = start_named_thread(
        "gpuguard-load", [this] { run(); }, where);
  }
  load_sampler(const load_sampler&) = delete;
  load_sampler& operator=(const load_sampler&) = delete;
  ~load_sampler() {
    stopping_.raise();
    pthread_join(thread_, nullptr);
    for (std::size_t i = 0; i < gpus_.size(); ++i) {
      gpus_[i].load_time = elapsed();
      if (meters_[i]->status().failed()) gpus_[i].load_error = meters_[i]->status().text();
    }
  }

  [[nodiscard]] std::chrono::milliseconds elapsed() const {
    return std::chrono::duration_cast<std::chrono::milliseconds>(clock::now() - began_);
  }
  [[nodiscard]] bool should_end() { return enough_.raised(); }

 private:
  void run() {
    constexpr std::chrono::milliseconds interval{250};
    while (!stopping_.wait_for(interval)) {
      // One GPU at a time, as several may share a switch.
      for (std::size_t i = 0; i < gpus_.size(); ++i) {
        meters_[i]->measure(gpus_[i].pcie);
        if (!meters_[i]->status().failed()) sensors_[i].read_busy_link();
        // After those that were taken before the load, which span at most this long.
        sensors_[i].sample(2 * lasting_time + elapsed());
        if (has_had_enough_(gpus_[i])) enough_.raise();
      }
    }
  }

  std::vector<device_snapshot>& gpus_;
  predicate has_had_enough_;
  nvml_session session_;
  std::vector<gpu_sensors> sensors_;
  std::vector<std::unique_ptr<link_meter>> meters_;
  clock::time_point began_;
  waitable_flag stopping_;
  waitable_flag enough_;
  pthread_t thread_{};
};

/// Asked before each step of the application's workload, if it is set: false ends the load.
using step_agreement = std::function<bool()>;

/// Loads `gpus`, which CUDA has listed, until the time is up or one of them `has_had_enough`. What the
/// workload throws passes through.
inline void probe_under_load(const load_test& test, std::vector<device_snapshot>& gpus,
                             load_sampler::predicate has_had_enough, const step_agreement& agree,
                             call_site where) {
  using namespace std::chrono_literals;
  if (gpus.empty() || std::any_of(gpus.begin(), gpus.end(), has_had_enough)) return;
  std::vector<std::unique_ptr<ordinary_work>> built_in;
  for (const device_snapshot& gpu : gpus) {
    if (!test.workload) built_in.push_back(std::make_unique<ordinary_work>(gpu.ordinal.value_or(0)));
  }
  const auto step = [&] {
    if (test.workload) {
      if (agree && !agree()) return false;
      test.workload();
      return true;
    }
    for (const auto& work : built_in) work->top_up();
    constexpr unsigned pause_us = 500;
    ::usleep(pause_us);
    return std::any_of(built_in.begin(), built_in.end(),
                       [](const auto& work) { return !work->status().failed(); });
  };
  {
    load_sampler sampler(gpus, has_had_enough, where);
    for (std::chrono::milliseconds next_progress = 1s;
         step() && sampler.elapsed() < test.duration && !sampler.should_end();) {
      if (!test.progress || sampler.elapsed() < next_progress) continue;
      test.progress(sampler.elapsed());
      next_progress = sampler.elapsed() + 1s;
    }
  }
  for (std::size_t i = 0; i < built_in.size(); ++i) {
    if (built_in[i]->status().failed()) gpus[i].load_error = built_in[i]->status().text();
    gpus[i].failed_under_load = built_in[i]->broke_down();
  }
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
