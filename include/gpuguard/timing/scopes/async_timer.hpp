#pragma once

#include <cuda_runtime_api.h>

#include <gpuguard/core/stream_ref.hpp>
#include <gpuguard/timing/scopes/nvtx_range.hpp>

/// Times the rest of the block without ever waiting. Takes the arguments of `gpuguard::async_timer`.
/// The stream must outlive the block. To destroy it sooner, name a timer and call its `stop` first.
#define GPUGUARD_ASYNC_TIMER(...) GPUGUARD_DETAIL_SCOPE(async_timer, __VA_ARGS__)

GPUGUARD_DETAIL_BEGIN_INTERFACE

inline namespace GPUGUARD_DETAIL_SCOPES {

/// Measures the GPU time of the work that its scope puts on a stream, and is an NVTX range. It never waits:
/// its two events are read later. It never throws: what it cannot measure is counted as not measured.
/// The stream must live until the timer stops: CUDA cannot be asked whether one has been destroyed.
class async_timer : detail::stack_only {
 public:
  __attribute__((always_inline)) explicit async_timer(scope_name name, stream_ref stream = {}) noexcept
      : range_(name), stream_(stream.get()) {
    begin(name, detail::default_scope_settings);
  }
  __attribute__((always_inline))
  async_timer(scope_name name, stream_ref stream, const scope_options& options) noexcept
      : range_(name, options), stream_(stream.get()) {
    begin(name, settings_of(options));
  }
  __attribute__((always_inline)) ~async_timer() {
    if (GPUGUARD_DETAIL_TIMERS && began_) engine::end(pass_);
  }

  /// Ends this phase and begins the next on the same stream, with one event for both.
  void next(scope_name name, const scope_options& options = {}) noexcept {
    detail::scope_room boundary;
    if (GPUGUARD_DETAIL_TIMERS) engine::end_phase(began_ ? &pass_ : nullptr, boundary);
    range_.next(name, options);
    began_ = GPUGUARD_DETAIL_TIMERS &&
             engine::begin_phase(pass_, boundary, name.text(), stream_, settings_of(options));
  }

  /// Ends the timer before its scope does.
  void stop() noexcept {
    if (GPUGUARD_DETAIL_TIMERS && began_) engine::end(pass_);
    began_ = false;
    range_.stop();
  }

 private:
  using engine = detail::async_engine<>;

  __attribute__((always_inline)) void begin(scope_name name,
                                            const detail::scope_settings& settings) noexcept {
    if (!GPUGUARD_DETAIL_TIMERS || !detail::timers_are_on()) return;
    engine::begin(pass_, name.text(), stream_, settings);
    began_ = true;
  }

  nvtx_range range_;
  cudaStream_t stream_;
  bool began_ = false;
  detail::scope_room pass_;
};

}  // namespace GPUGUARD_DETAIL_SCOPES

GPUGUARD_DETAIL_END_INTERFACE
