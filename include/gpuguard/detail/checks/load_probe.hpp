// Probes that put work on the GPUs: the load test, and copies between peers.

#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <gpuguard/preflight.hpp>

#include <gpuguard/detail/base/context.hpp>
#include <gpuguard/detail/base/events.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/checks/sensor_probe.hpp>
#include <gpuguard/detail/checks/watched_thread.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A stream of our own in a GPU's primary context. The context ends with it, unless the application uses it
/// too.
class probe_stream {
 public:
  explicit probe_stream(int ordinal) : status_{driver().device_get(&device_, ordinal), "cuDeviceGet"} {
    const driver_api& api = driver();
    if (!status_.failed())
      status_ = {api.primary_context_retain(&owner_.handle, device_), "cuDevicePrimaryCtxRetain"};
    if (status_.failed()) return;
    retained_ = true;
    api.context_id(owner_.handle, &owner_.id);
    const context_scope current(owner_);
    status_ = {api.stream_create(&stream_, cu::stream_non_blocking), "cuStreamCreate"};
  }
  probe_stream(const probe_stream&) = delete;
  probe_stream& operator=(const probe_stream&) = delete;
  ~probe_stream() {
    if (stream_ != nullptr && owner_.alive()) driver().stream_destroy(stream_);
    if (retained_) driver().primary_context_release(device_);
  }

  [[nodiscard]] call_status status() const { return status_; }
  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] const context& owner() const { return owner_; }
  [[nodiscard]] cudaStream_t stream() const { return stream_; }

 private:
  int device_ = 0;
  context owner_;
  cudaStream_t stream_ = nullptr;
  bool retained_ = false;
  call_status status_;
};

/// Times copies between pinned memory and one GPU.
class link_meter {
 public:
  explicit link_meter(int ordinal) : lane_(ordinal), status_(lane_.status()) {
    if (status_.failed()) return;
    const context_scope current(lane_.owner());
    const capture_safe_scope capture_safe;
    status_ = {driver().device_alloc(&on_gpu_, bytes), "cuMemAlloc"};
    if (!status_.failed()) status_ = {driver().host_alloc(&on_host_, bytes, 0), "cuMemHostAlloc"};
  }
  link_meter(const link_meter&) = delete;
  link_meter& operator=(const link_meter&) = delete;
  ~link_meter() {
    if (on_gpu_ == nullptr || !lane_.owner().alive()) return;
    const context_scope current(lane_.owner());
    const capture_safe_scope capture_safe;
    driver().device_free(on_gpu_);
    if (on_host_ != nullptr) driver().host_free(on_host_);
  }

  [[nodiscard]] call_status status() const { return status_; }

  /// Keeps the best rates so far: other traffic only ever lowers them.
  void measure(pcie_snapshot& link) {
    if (status_.failed()) return;
    const context_scope current(lane_.owner());
    const capture_safe_scope capture_safe;
    gpu_stopwatch stopwatch(lane_.owner(), lane_.stream());
    time_copy(stopwatch, on_gpu_, on_host_, link.upload_bytes_per_second);
    time_copy(stopwatch, on_host_, on_gpu_, link.download_bytes_per_second);
  }

 private:
  static constexpr std::size_t bytes = std::size_t{32} << 20U;

  __attribute__((cold)) void time_copy(gpu_stopwatch& stopwatch, void* to, const void* from,
                                       std::optional<double>& best) {
    std::chrono::nanoseconds elapsed{0};
    if (!status_.failed()) status_ = stopwatch.start();
    if (!status_.failed()) status_ = {driver().copy_async(to, from, bytes, lane_.stream()), "cuMemcpyAsync"};
    if (!status_.failed()) status_ = stopwatch.stop(elapsed);
    if (status_.failed() || elapsed.count() <= 0) return;
    best = std::max(best.value_or(0), bytes / std::chrono::duration<double>(elapsed).count());
  }

  probe_stream lane_;
  call_status status_;
  void* on_gpu_ = nullptr;
  void* on_host_ = nullptr;
};

/// Each thread reads four floats, squares and shifts each 32 times, and writes them back: about the mix of
/// memory and arithmetic of training. The values wander for ever between -2 and 2. As text for the driver to
/// compile, it puts no device code in the application.
inline constexpr const char* ordinary_work_ptx = R"(
.version 6.0
.target sm_50
.address_size 64
.visible .entry ordinary_work(.param .u64 values) {
  .reg .pred again;
  .reg .u32 block, width, place, left;
  .reg .u64 address;
  .reg .f32 a, b, c, d;
  mov.u32 block, %ctaid.x;
  mov.u32 width, %ntid.x;
  mov.u32 place, %tid.x;
  mad.lo.u32 place, block, width, place;
  ld.param.u64 address, [values];
  cvta.to.global.u64 address, address;
  mad.wide.u32 address, place, 16, address;
  ld.global.v4.f32 {a, b, c, d}, [address];
  mov.u32 left, 32;
round:
  fma.rn.f32 a, a, a, -1.90;
  fma.rn.f32 b, b, b, -1.91;
  fma.rn.f32 c, c, c, -1.92;
  fma.rn.f32 d, d, d, -1.93;
  sub.u32 left, left, 1;
  setp.ne.u32 again, left, 0;
  @again bra round;
  st.global.v4.f32 [address], {a, b, c, d};
  ret;
}
)";

/// The load for an application that brings none.
class ordinary_work {
 public:
  __attribute__((cold)) explicit ordinary_work(int ordinal) : lane_(ordinal), status_(lane_.status()) {
    if (status_.failed()) return;
    const context_scope current(lane_.owner());
    const capture_safe_scope capture_safe;
    const driver_api& api = driver();
    status_ = {api.module_load(&module_, ordinary_work_ptx), "cuModuleLoadData"};
    if (!status_.failed())
      status_ = {api.module_function(&kernel_, module_, "ordinary_work"), "cuModuleGetFunction"};
    if (!status_.failed()) status_ = {api.device_alloc(&values_, bytes), "cuMemAlloc"};
    if (!status_.failed()) status_ = {api.fill_async(values_, 0, bytes, lane_.stream()), "cuMemsetD8Async"};
    if (!status_.failed()) status_ = make_event(lane_.owner(), cu::event_disable_timing, halfway_);
  }
  ordinary_work(const ordinary_work&) = delete;
  ordinary_work& operator=(const ordinary_work&) = delete;
  ~ordinary_work() {
    if (lane_.status().failed()) return;
    const context_scope current(lane_.owner());
    const capture_safe_scope capture_safe;
    driver().stream_synchronize(lane_.stream());
    if (values_ != nullptr) driver().device_free(values_);
    if (module_ != nullptr) driver().module_unload(module_);
  }

  [[nodiscard]] call_status status() const { return status_; }
  /// Whether the status is of work that was under way, rather than of the set-up.
  [[nodiscard]] bool broke_down() const { return status_.failed() && launched_; }

  /// Queues more work once half of the last has run, so that the GPU never runs dry. It never waits.
  __attribute__((cold)) void top_up() {
    if (status_.failed()) return;
    const context_scope current(lane_.owner());
    const capture_safe_scope capture_safe;
    const int reached = driver().event_query(halfway_.get());
    if (reached == cu::not_ready) return;
    status_ = {reached, "running the load"};
    launch_half();
    if (!status_.failed()) status_ = {driver().event_record(halfway_.get(), lane_.stream()), "cuEventRecord"};
    launch_half();
  }

 private:
  static constexpr std::size_t bytes = std::size_t{128} << 20U;

  void launch_half() {
    constexpr unsigned threads = 256;
    constexpr unsigned blocks = bytes / (4 * sizeof(float)) / threads;
    std::array<void*, 1> arguments{&values_};
    for (int launch = 0; launch < 64 && !status_.failed(); ++launch) {
      status_ = {
          driver().launch(kernel_, blocks, 1, 1, threads, 1, 1, 0, lane_.stream(), arguments.data(), nullptr),
          "cuLaunchKernel"};
      launched_ = launched_ || !status_.failed();
    }
  }

  probe_stream lane_;
  call_status status_;
  CUmod_st* module_ = nullptr;
  CUfunc_st* kernel_ = nullptr;
  void* values_ = nullptr;
  shared_event halfway_;
  bool launched_ = false;
};

inline constexpr const char* peer_copy_call = "a copy between two GPUs";

/// Sends a pattern from one GPU's memory to another's, and reads it back.
class peer_copy {
 public:
  peer_copy(int from, int to) : from_(from), to_(to) {}

  peer_copy(const peer_copy&) = delete;
  peer_copy& operator=(const peer_copy&) = delete;

  ~peer_copy() {
    if (source_ == nullptr) return;
    const context_scope current(from_.owner());
    // If it stayed enabled, the application's own call to enable it would fail.
    if (has_enabled_) driver().disable_peer(to_.owner().handle);
    driver().device_free(source_);
    if (target_ != nullptr) driver().device_free(target_);
  }

  /// What went wrong. Empty also where the two have no direct path, or no room for the test.
  __attribute__((cold)) std::string fault() {
    int has_path = 1;
    if (from_.device() != to_.device() &&
        driver().can_access_peer(&has_path, from_.device(), to_.device()) != cu::success)
      return "";
    if (has_path == 0 || !prepare(from_, source_, pattern) || !prepare(to_, target_, 0)) return "";
    const context_scope current(from_.owner());
    has_enabled_ = driver().enable_peer(to_.owner().handle, 0) == cu::success;
    std::string arrived(bytes, '\0');
    int code = driver().copy_async(target_, source_, bytes, from_.stream());
    if (code == cu::success) code = wait_for_copy();
    if (code == cu::success) code = driver().copy_async(arrived.data(), target_, bytes, from_.stream());
    if (code == cu::success) code = driver().stream_synchronize(from_.stream());
    if (code != cu::success) return driver_error_text(code);
    return arrived.find_first_not_of(pattern) == std::string::npos ? "" : "the wrong bytes arrived";
  }

 private:
  static constexpr std::size_t bytes = std::size_t{1} << 20U;
  static constexpr char pattern = 0x5A;

  static bool prepare(const probe_stream& lane, void*& memory, char value) {
    if (lane.status().failed()) return false;
    const context_scope current(lane.owner());
    return driver().device_alloc(&memory, bytes) == cu::success &&
           driver().fill_async(memory, static_cast<unsigned char>(value), bytes, lane.stream()) ==
               cu::success &&
           driver().stream_synchronize(lane.stream()) == cu::success;
  }

  [[nodiscard]] int wait_for_copy() const {
    return driver().stream_synchronize.named(peer_copy_call)(from_.stream());
  }

  probe_stream from_;
  probe_stream to_;
  void* source_ = nullptr;
  void* target_ = nullptr;
  bool has_enabled_ = false;
};

/// Has each of the snapshot's GPUs copy to the next. ACS can make such a copy vanish or hang, while the
/// driver says that the path is open.
__attribute__((cold)) inline void probe_peer_copies(std::chrono::milliseconds timeout, snapshot& host) {
  const std::size_t count = host.devices.size();
  for (std::size_t i = 0; count > 1 && i < count && host.driver.stuck_call.empty(); ++i) {
    const int from = host.devices[i].ordinal.value_or(0);
    const int to = host.devices[(i + 1) % count].ordinal.value_or(0);
    const auto fault = stdx::make_shared<std::string>();
    const auto copy = [=] {
      const capture_safe_scope capture_safe;
      *fault = peer_copy(from, to).fault();
    };
    const bool has_ended = probe_with_deadline(timeout, copy, host.driver);
    if (has_ended ? fault->empty() : host.driver.stuck_call != peer_copy_call) continue;
    host.devices[i].peers.copy_error = cat("to GPU ", to, ": ", has_ended ? *fault : "it never ended");
  }
}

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
      // The link is measured once before the load, whose own copies might hide its rate.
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
        // These samples follow those from before the load, which span at most this long.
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
  if (host.devices.empty() || stdx::any_of(host.devices, has_had_enough)) return;
  const auto run = stdx::make_shared<load_run>(host.devices);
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
  stdx::scope_exit until_ended([&] {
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
