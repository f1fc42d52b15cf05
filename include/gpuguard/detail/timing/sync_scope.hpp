#pragma once

#include <cuda_runtime_api.h>

#include <mutex>
#include <string_view>

#include <gpuguard/detail/timing/gpu_scope.hpp>
#include <gpuguard/detail/timing/marked_scope.hpp>
#include <gpuguard/timing/sync_result.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

class sync_scope {
 public:
  __attribute__((noinline))
  sync_scope(thread_log* log, std::string_view name, cudaStream_t stream, const scope_settings& settings)
      : scope_(place_, settings), wait_(settings.wait), whole_device_(settings.whole_device) {
    scope_site* site = place_.find_site(*log, name, timer_kind::sync);
    if (site == nullptr) return;
    marks_.enter(shared<timing_switches>(), *site, stream);
    if (!scope_.prepare(*site, stream, false)) return;
    const auto waiting_since = host_clock::now();
    if (!drain(whole_device_)) return;
    scope_.work.issued = host_clock::now();
    scope_.work.backlog = scope_.work.issued - waiting_since;
    measuring_ = true;
  }

  void start() { measuring_ = measuring_ && scope_.record_start(); }

  sync_result finish() {
    sync_result result;
    if (!place_.is_open()) return result;
    const bool has_stopped =
        measuring_ && scope_.can_finish() && (!whole_device_ || drain(true)) && scope_.record_stop();
    marks_.leave();
    if (has_stopped && drain(false) && read()) {
      result = {scope_.work.time, scope_.work.host, scope_.work.backlog};
    }
    place_.leave();
    return result;
  }

 private:
  bool drain(bool whole_device) {
    const context_scope current(scope_.events.pool->owner());
    const capture_safe_scope capture_safe;
    // The legacy stream gives away a capture on any blocking stream, which a device-wide wait would break.
    if (whole_device && capture_state_of(cudaStreamLegacy) != capture_state::none) {
      return scope_.give_up(miss::in_capture);
    }
    if (wait_ != nullptr && !wait_(scope_.stream())) return scope_.give_up(miss::too_many_pending);
    const call_status status =
        whole_device ? call_status{driver().context_synchronize(), "cuCtxSynchronize"}
                     : call_status{driver().stream_synchronize(scope_.stream()), "cuStreamSynchronize"};
    return !status.failed() || scope_.fail(status);
  }

  bool read() {
    scope_.work.host = host_clock::now() - scope_.work.issued;
    const context_scope current(scope_.events.pool->owner());
    const capture_safe_scope capture_safe;
    const call_status status{time_between(scope_.events.start, scope_.events.stop, scope_.work.time),
                             "cuEventElapsedTime"};
    if (status.failed()) return scope_.fail(status);
    const std::lock_guard lock(place_.log().mutex);
    thread_log::count(place_.node(), scope_.events, scope_.work);
    // The wait has finished this stream's async timers too.
    place_.log().read_out();
    return true;
  }

  open_scope place_;
  marked_scope marks_;
  gpu_scope scope_;
  bool (*wait_)(cudaStream_t);
  bool whole_device_;
  bool measuring_ = false;
};

GPUGUARD_DETAIL_END_INTERNAL
