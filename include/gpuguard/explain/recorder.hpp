#pragma once

#include <memory>

#include <gpuguard/detail/recorder/recorder_calls.hpp>
#include <gpuguard/explain/recording.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Records the process's GPU work, CUDA calls and scopes, on all threads, until `stop` or its own end. Its
/// memory is bounded: a long recording keeps the latest work.
///
/// It never throws. Where it cannot record, as without CUPTI or under another profiler, it says so on
/// standard error and in `recording::problem`, and the program goes on. It ends early if another
/// profiler starts.
class recorder {
 public:
  recorder() : session_(detail::start_recording()) {}
  recorder(const recorder&) = delete;
  recorder& operator=(const recorder&) = delete;
  ~recorder() = default;

  /// Waits for the current GPU, unless a graph is being captured. A second call returns an empty recording.
  [[nodiscard]] recording stop() { return detail::finish_recording(*session_); }

 private:
  std::shared_ptr<detail::session_handle> session_;
};

GPUGUARD_DETAIL_END_INTERFACE
