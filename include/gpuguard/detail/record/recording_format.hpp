// The keys of a saved recording, which its writer and its reader share.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>

#include <gpuguard/explain.hpp>
#include <gpuguard/recording.hpp>

#include <gpuguard/detail/base/json_writer.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline const char* framework_name(framework which) {
  constexpr std::array<const char*, 4> names{"cuda", "pytorch", "jax", "cupy"};
  return names.at(static_cast<std::size_t>(which));
}

// docs/recordings.md describes the format.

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
