#pragma once

#include <chrono>
#include <optional>

#include <gpuguard/timing/scopes/nvtx_range.hpp>

/// Times the rest of the block by the host's clock. Takes the arguments of `gpuguard::host_timer`.
#define GPUGUARD_HOST_TIMER(...) GPUGUARD_DETAIL_SCOPE(host_timer, __VA_ARGS__)

GPUGUARD_DETAIL_BEGIN_INTERFACE

inline namespace GPUGUARD_DETAIL_SCOPES {

/// Times work on the CPU, such as loading data, and is an NVTX range. It makes no CUDA call.
class host_timer : detail::stack_only {
 public:
  explicit host_timer(scope_name name, const scope_options& options = {}) noexcept : range_(name, options) {
    began_ = GPUGUARD_DETAIL_TIMERS && detail::host_engine<>::begin(pass_, name.text(), settings_of(options));
  }
  ~host_timer() { stop(); }

  /// Ends the timer before its scope does. Returns its time, or nothing if timing is off. Later calls return
  /// the same.
  std::optional<std::chrono::nanoseconds> stop() noexcept {
    if (GPUGUARD_DETAIL_TIMERS && began_) result_ = detail::host_engine<>::end(pass_);
    began_ = false;
    range_.stop();
    return result_;
  }

 private:
  nvtx_range range_;
  bool began_ = false;
  detail::scope_room pass_;
  std::optional<std::chrono::nanoseconds> result_;
};

}  // namespace GPUGUARD_DETAIL_SCOPES

GPUGUARD_DETAIL_END_INTERFACE
