// The definitions for the `recorder` of <gpuguard/explain.hpp>, and for saving its recordings.

#pragma once

#include <memory>
#include <string>

#include <gpuguard/explain.hpp>

#include <gpuguard/detail/base/context.hpp>
#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/process_state.hpp>
#include <gpuguard/detail/record/completion.hpp>
#include <gpuguard/detail/record/recording_format.hpp>
#include <gpuguard/detail/record/session.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_INLINE std::string name_for_recording(const std::string& path) {
  std::string free = first_free_name(
      path, [](const std::string& name) { return holds_other_data(name, recording_marks()); });
  if (free != path) warn_once("spared " + path, spared_file_text(path, free));
  return free;
}

}  // namespace detail

GPUGUARD_DETAIL_INLINE recorder::recorder() {
  using namespace detail;
  // A forked child must not destroy what the parent's threads were waiting on.
  const auto destroy = [generation = process().generation.load()](const session* own) {
    if (generation == process().generation) delete own;
  };
  const std::shared_ptr<session> started(new session(started_by::program), destroy);
  if (!started->is_recording()) {
    const std::string problem = started->problem();
    warn_once("recorder " + problem, "not recording: " + problem);
  }
  impl_ = std::reinterpret_pointer_cast<impl>(started);
}

GPUGUARD_DETAIL_INLINE recording recorder::stop() {
  using namespace detail;
  auto& own = reinterpret_cast<session&>(*impl_);
  CUctx_st* current = nullptr;
  if (own.may_wait_for_device() && may_call_cuda() && driver().context_current(&current) == cu::success &&
      current != nullptr) {
    driver().context_synchronize();
  }
  recording run = completed(own.finish(), ask_addr2line);
  run.rank = job_rank();
  // Only under `gpuguard run` and in Python is each library noticed as it loads.
  other_profilers::own().notice_loaded_libraries();
  return run;
}

GPUGUARD_DETAIL_INLINE std::string to_json(const recording& run) {
  return detail::recording_writer().document(run);
}

GPUGUARD_DETAIL_END_INTERFACE
