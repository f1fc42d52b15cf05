#pragma once

#include <array>
#include <cstddef>

#include <gpuguard/detail/driver/event.hpp>
#include <gpuguard/detail/host/load/gpu_lane.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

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

  gpu_lane lane_;
  call_status status_;
  CUmod_st* module_ = nullptr;
  CUfunc_st* kernel_ = nullptr;
  void* values_ = nullptr;
  shared_event halfway_;
  bool launched_ = false;
};

GPUGUARD_DETAIL_END_INTERNAL
