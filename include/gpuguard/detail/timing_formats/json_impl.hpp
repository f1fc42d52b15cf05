#pragma once

#include <string>
#include <vector>

#include <gpuguard/detail/text/json_writer.hpp>
#include <gpuguard/detail/timing_formats/columns.hpp>
#include <gpuguard/timing/formats/json.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline void write_scopes(json_writer& json, const std::vector<scope_timing>& scopes) {
  json.begin_array();
  for (const scope_timing& scope : scopes) {
    json.begin_object();
    json.key("name").value(scope.name);
    json.key("kind").value(to_string(scope.kind));
    for_each_column(scope, [&json](const char* name, const auto& value) { json.key(name).value(value); });
    write_scopes(json.key("children"), scope.children);
    json.end_object();
  }
  json.end_array();
}

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

__attribute__((cold)) GPUGUARD_DETAIL_INLINE std::string to_json(const timing_report& report) {
  detail::json_writer json;
  json.begin_object();
  json.key("format").value(1);
  detail::write_scopes(json.key("scopes"), report.scopes);
  json.key("gaps").begin_object();
  for (const detail::gap_row& gap : detail::gap_rows(report.gaps)) json.key(gap.key).value(gap.count);
  json.end_object();
  json.key("throttling").begin_array();
  for (const throttled_time& gpu : report.throttling) {
    json.begin_object();
    json.key("device").value(gpu.device);
    json.key("throttled_ns").value(gpu.throttled.count());
    json.key("watched_ns").value(gpu.watched.count());
    json.end_object();
  }
  json.end_array();
  json.end_object();
  return json.finish();
}

GPUGUARD_DETAIL_END_INTERFACE
