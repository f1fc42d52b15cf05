#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include <gpuguard/detail/errors/at_scope_end.hpp>
#include <gpuguard/detail/holds_any.hpp>
#include <gpuguard/detail/host/load/link_meter.hpp>
#include <gpuguard/detail/host/load/ordinary_work.hpp>
#include <gpuguard/detail/host/sensor_probe.hpp>
#include <gpuguard/detail/host/watched_thread.hpp>
#include <gpuguard/detail/new_shared.hpp>
#include <gpuguard/host/load/load_test.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// What the two threads of a load test do, and share with its caller. Each has copies of the snapshots.
class load_run {
 public:
  using predicate = bool (*)(const device_snapshot&);

  explicit load_run(const std::vector<device_snapshot>& gpus) : sampled(gpus), loaded(gpus) {}

  std::vector<device_snapshot> sampled;
  std::vector<device_snapshot> loaded;
  waitable_flag sampler_ready;
  waitable_flag work_ready;
  /// The sampler has seen enough, or no GPU can be loaded.
  waitable_flag enough;
  waitable_flag stop_sampling;
  waitable_flag stop_working;
  std::chrono::steady_clock::time_point began;

  [[nodiscard]] std::chrono::milliseconds elapsed() const {
    return std::chrono::duration_cast<std::chrono::milliseconds>(std::chrono::steady_clock::now() - began);
  }

  __attribute__((cold)) void sample(predicate has_had_enough) {
    const nvml_session session;
    std::vector<gpu_sensors> sensors;
    std::list<link_meter> meters;
    for (device_snapshot& gpu : sampled) {
      sensors.emplace_back(session, gpu).read_reference_clocks();
      // Once before the load, whose own copies might hide the link's rate.
      meters.emplace_back(gpu.ordinal.value_or(0)).measure(gpu.pcie);
    }
    began = std::chrono::steady_clock::now();
    sampler_ready.raise();
    for (constexpr std::chrono::milliseconds interval{250}; !stop_sampling.wait_for(interval);) {
      // One GPU at a time, as several may share a switch.
      auto meter = meters.begin();
      for (std::size_t i = 0; i < sampled.size(); ++i, ++meter) {
        meter->measure(sampled[i].pcie);
        if (!meter->status().failed()) sensors[i].read_busy_link();
        // After those that were taken before the load, which span at most this long.
        sensors[i].sample(2 * lasting_time + elapsed());
        if (has_had_enough(sampled[i])) enough.raise();
      }
      call_notice::note("the load's next sample");
    }
    auto gpu = sampled.begin();
    for (const link_meter& meter : meters) {
      gpu->load_time = elapsed();
      if (meter.status().failed()) gpu->load_error = meter.status().text();
      ++gpu;
    }
  }

  __attribute__((cold)) void keep_busy() {
    std::list<ordinary_work> all;
    for (const device_snapshot& gpu : loaded) all.emplace_back(gpu.ordinal.value_or(0));
    work_ready.raise();
    while (!stop_working.wait_for(std::chrono::microseconds(500))) {
      call_notice::note("the load's next launch");
      if (!sampler_ready.raised()) continue;
      bool any_runs = false;
      for (ordinary_work& work : all) {
        work.top_up();
        any_runs = any_runs || !work.status().failed();
      }
      if (!any_runs) enough.raise();
    }
    auto gpu = loaded.begin();
    for (const ordinary_work& work : all) {
      if (work.status().failed()) gpu->load_error = work.status().text();
      gpu->failed_under_load = work.broke_down();
      ++gpu;
    }
  }
};

/// Asked before each step of the application's workload, if it is set: false ends the load.
using step_agreement = std::function<bool()>;

/// Loads the host's GPUs, which CUDA has listed, until the time is up or one of them `has_had_enough`. What
/// the workload throws passes through.
__attribute__((cold)) inline void probe_under_load(const load_test& test, std::chrono::milliseconds timeout,
                                                   snapshot& host, load_run::predicate has_had_enough,
                                                   const step_agreement& agree, call_site where) {
  using namespace std::chrono_literals;
  if (host.devices.empty() || holds_any(host.devices, has_had_enough)) return;
  const auto run = new_shared<load_run>(host.devices);
  watched_thread worker("gpuguard-load", timeout, [run, is_needed = !test.workload] {
    is_needed ? run->keep_busy() : run->work_ready.raise();
  });
  if (!worker.has_begun()) {
    for (device_snapshot& gpu : host.devices)
      gpu.load_error = "its threads cannot run, as in a library's constructor";
    return;
  }
  if (!worker.wait_for(run->work_ready, host.driver)) return run->stop_working.raise();
  watched_thread sampler("gpuguard-load", timeout, [=] { run->sample(has_had_enough); });

  bool has_ended = false;
  at_scope_end until_ended([&] {
    run->stop_sampling.raise();
    has_ended = sampler.wait(host.driver);
    run->stop_working.raise();
    has_ended = has_ended && worker.wait(host.driver);
  });
  if (!sampler.wait_for(run->sampler_ready, host.driver)) return;
  if (!run->sampler_ready.raised() || !run->work_ready.raised())
    throw_or_exit(error("cannot start the load test's threads", error_source::host), where);

  for (std::chrono::milliseconds next_progress = 1s; !test.workload || !agree || agree();) {
    test.workload ? test.workload() : std::this_thread::sleep_for(1ms);
    if (run->elapsed() >= test.duration || run->enough.raised() || sampler.is_stuck(host.driver) ||
        worker.is_stuck(host.driver))
      break;
    if (!test.progress || run->elapsed() < next_progress) continue;
    test.progress(run->elapsed());
    next_progress = run->elapsed() + 1s;
  }
  until_ended.now();
  if (!has_ended) return;
  host.devices = std::move(run->sampled);
  for (std::size_t i = 0; i < host.devices.size(); ++i) {
    if (!run->loaded[i].load_error.empty()) host.devices[i].load_error = run->loaded[i].load_error;
    host.devices[i].failed_under_load = run->loaded[i].failed_under_load;
  }
}

GPUGUARD_DETAIL_END_INTERNAL
