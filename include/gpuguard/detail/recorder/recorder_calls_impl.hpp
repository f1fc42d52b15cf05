#pragma once

#include <memory>
#include <string>

#include <gpuguard/detail/driver/context.hpp>
#include <gpuguard/detail/recorder/recorder_calls.hpp>
#include <gpuguard/detail/recorder/session.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_INLINE std::shared_ptr<session_handle> start_recording() {
  // A forked child must not destroy what the parent's threads were waiting on.
  const auto destroy = [generation = process().generation.load()](const session* own) {
    if (generation == process().generation) delete own;
  };
  const std::shared_ptr<session> started(new session(started_by::program), destroy);
  if (!started->is_recording()) {
    const std::string problem = started->so_far().problem;
    warn_once("recorder " + problem, "not recording: " + problem);
  }
  return started;
}

GPUGUARD_DETAIL_INLINE recording finish_recording(session_handle& handle) {
  auto& own = static_cast<session&>(handle);
  CUctx_st* current = nullptr;
  if (own.may_wait_for_device() && may_call_cuda() && driver().context_current(&current) == cu::success &&
      current != nullptr) {
    driver().context_synchronize();
  }
  recording run = own.finish();
  run.rank = job_rank();
  // Only under `gpuguard run` and in Python is each library noticed as it loads.
  other_profilers::own().notice_loaded_libraries();
  name_native_sources(run);
  return run;
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
