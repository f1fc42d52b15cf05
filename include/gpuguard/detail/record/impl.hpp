// The definitions for the `recorder` of <gpuguard/explain.hpp>, and for saving its recordings.

#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>

#include <gpuguard/explain.hpp>

#include <gpuguard/detail/base/context.hpp>
#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/json_writer.hpp>
#include <gpuguard/detail/base/process_state.hpp>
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
    const std::string problem = started->so_far().problem;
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
  recording run = own.finish();
  run.rank = job_rank();
  // Only under `gpuguard run` and in Python is each library noticed as it loads.
  other_profilers::own().notice_loaded_libraries();
  name_native_sources(run);
  return run;
}

GPUGUARD_DETAIL_INLINE std::string to_json(const recording& run) {
  using detail::write_row;
  const auto number = [](auto value) { return static_cast<std::int64_t>(value); };
  detail::json_writer json(2);
  json.begin_object();
  json.key("gpuguard_recording").value(1);
  json.key("host").value(run.host);
  json.key("rank").value(run.rank);
  json.key("framework").value(detail::framework_name(run.framework));
  json.key("cost_per_launch_ns").value(run.cost_per_launch.count());
  json.key("lost_records").value(run.lost_records);
  json.key("dropped_records").value(run.dropped_records);
  json.key("problem").value(run.problem);
  json.key("software").begin_object();
  json.key("driver").value(run.software.driver);
  json.key("driver_cuda_version").value(run.software.driver_cuda_version);
  json.key("cudnn_version").value(run.software.cudnn_version);
  json.key("benchmark_mode").value(run.software.benchmark_mode);
  json.end_object();
  json.key("gpus").begin_array();
  for (const device_snapshot& gpu : run.gpus) detail::write_gpu(json, gpu);
  json.end_array();
  json.key("cpu").begin_array();
  for (const cpu_sample& each : run.cpu)
    write_row(json, {each.at.count(), each.waited_for_core.count(), each.over_quota.count()});
  json.end_array();
  json.key("texts").begin_array();
  for (const std::string& text : run.texts) json.value(text);
  json.end_array();
  json.key("work").begin_array();
  for (const gpu_work& each : run.work) {
    write_row(json,
              {each.time.start.count(), each.time.length().count(), number(each.name), each.call, each.gpu,
               each.stream, number(each.kind), number(each.bytes), number(each.pageable)},
              number(each.captured_in));
  }
  json.end_array();
  json.key("calls").begin_array();
  for (const host_call& each : run.calls) {
    write_row(json, {each.time.start.count(), each.time.length().count(), number(each.name), each.id,
                     each.thread, number(each.source)});
  }
  json.end_array();
  json.key("ranges").begin_array();
  for (const host_range& each : run.ranges) {
    write_row(json, {each.time.start.count(), each.time.length().count(), number(each.name), each.thread});
  }
  json.end_array();
  json.end_object();
  return json.finish();
}

GPUGUARD_DETAIL_END_INTERFACE
