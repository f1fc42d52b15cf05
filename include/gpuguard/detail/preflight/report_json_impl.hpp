#pragma once

#include <string>

#include <gpuguard/detail/text/json_writer.hpp>
#include <gpuguard/preflight/report_json.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE std::string to_json(const report& result) {
  detail::json_writer json(3);
  json.begin_object();
  json.key("format").value(1);
  json.key("ok").value(result.ok());
  json.key("host").value(result.host);
  json.key("rank").value(result.rank);
  if (result.job) {
    json.key("job").begin_object();
    json.key("ranks").value(result.job->ranks);
    json.key("hosts").value(result.job->hosts);
    json.end_object();
  }
  json.key("gpus").begin_array();
  for (const reported_gpu& gpu : result.gpus) {
    json.begin_object();
    json.key("name").value(gpu.name);
    json.key("uuid").value(gpu.uuid);
    json.end_object();
  }
  json.end_array();
  json.key("findings").begin_array();
  for (const finding& each : result.findings) {
    json.begin_object();
    json.key("check").value(each.check);
    json.key("status").value(to_string(each.status));
    json.key("subject").value(each.subject);
    json.key("summary").value(each.summary);
    json.key("evidence").value(each.evidence);
    json.key("fix").value(each.fix);
    if (result.job) {
      json.key("ranks").begin_array();
      for (const int rank : each.ranks) json.value(rank);
      json.end_array();
    }
    json.end_object();
  }
  json.end_array();
  json.end_object();
  return json.finish();
}

GPUGUARD_DETAIL_END_INTERFACE
