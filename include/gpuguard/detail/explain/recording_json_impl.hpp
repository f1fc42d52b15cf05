#pragma once

// docs/recordings.md describes the format.

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>

#include <gpuguard/detail/explain/recording_words.hpp>
#include <gpuguard/detail/text/json_writer.hpp>
#include <gpuguard/explain/recording_json.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline void write_row(json_writer& json, std::initializer_list<std::int64_t> numbers,
                      std::int64_t unless_zero = 0) {
  json.begin_array();
  for (const std::int64_t number : numbers) json.value(number);
  if (unless_zero != 0) json.value(unless_zero);
  json.end_array();
}

inline void write_gpu(json_writer& json, const device_snapshot& device) {
  json.begin_object();
  json.key("ordinal").value(device.ordinal);
  json.key("name").value(device.name);
  json.key("capability")
      .value(device.capability ? std::optional(to_string(*device.capability)) : std::nullopt);
  json.key("max_sm_clock_mhz").value(device.max_sm_clock_mhz);
  json.key("default_sm_clock_mhz").value(device.default_sm_clock_mhz);
  json.key("slowdown_temperature_c").value(device.slowdown_temperature_c);
  json.key("power_limit_w").value(device.power_limit_w);
  json.key("default_power_limit_w").value(device.default_power_limit_w);
  json.key("samples").begin_array();
  for (const device_sample& sample : device.samples) {
    json.begin_array();
    json.value(sample.at.count());
    json.value(sample.clock_event_reasons);
    for (const auto& reading : {sample.temperature_c, sample.sm_clock_mhz, sample.utilization_percent})
      json.value(reading);
    json.end_array();
  }
  json.end_array();
  json.end_object();
}

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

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
