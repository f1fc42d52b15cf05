#pragma once

#include <cstdio>
#include <string>

#include <gpuguard/detail/explain/explanation_text.hpp>
#include <gpuguard/detail/text/json_writer.hpp>
#include <gpuguard/explain/explanation_formats.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Writes `items` under `key`, each as an object whose members `write` gives.
template <class Items, class Write>
void write_objects(json_writer& json, const char* key, const Items& items, Write write) {
  json.key(key).begin_array();
  for (const auto& item : items) {
    json.begin_object();
    write(item);
    json.end_object();
  }
  json.end_array();
}

inline void write_texts(json_writer& json, const char* key, const std::vector<std::string>& texts) {
  json.key(key).begin_array();
  for (const std::string& text : texts) json.value(text);
  json.end_array();
}

inline void write_explanation(json_writer& json, const explanation& why) {
  const auto time = [&](const char* key, nanoseconds value) {
    json.key(key).value(why.gpu ? std::optional(value.count()) : std::nullopt);
  };
  json.key("ok").value(why.ok());
  json.key("host").value(why.host);
  json.key("rank").value(why.rank);
  json.key("gpu").value(why.gpu);
  json.key("gpu_name").value(why.gpu_name);
  json.key("steps").value(why.steps);
  time("step_ns", why.step);
  json.key("gpu_busy").value(why.gpu ? std::optional(why.gpu_busy()) : std::nullopt);
  json.key("budget").begin_object();
  time("compute_ns", why.budget.compute);
  time("communication_ns", why.budget.communication);
  time("copy_ns", why.budget.copy);
  time("idle_ns", why.budget.idle);
  json.end_object();
  write_objects(json, "findings", why.findings, [&](const step_finding& each) {
    json.key("check").value(each.check);
    json.key("status").value(to_string(each.status));
    json.key("subject").value(each.subject);
    json.key("summary").value(each.summary);
    json.key("evidence").value(each.evidence);
    json.key("fix").value(each.fix);
    time("saving_ns", each.saving);
  });
  write_objects(json, "kernels", why.kernels, [&](const kernel_total& each) {
    json.key("name").value(each.name);
    json.key("calls").value(each.calls);
    time("ns", each.time);
  });
  write_objects(json, "scopes", why.scopes, [&](const scope_total& each) {
    json.key("name").value(each.name);
    json.key("depth").value(each.depth);
    json.key("calls").value(each.calls);
    time("kernel_ns", each.kernel_time);
    time("gpu_ns", each.gpu_time);
    time("idle_ns", each.idle);
  });
  write_objects(json, "start_up", why.start_up, [&](const start_up_cost& each) {
    json.key("what").value(each.what);
    time("ns", each.time);
  });
  time("own_cost_ns", why.own_cost);
  json.key("lost_records").value(why.lost_records);
  write_texts(json, "not_measured", why.not_measured);
  write_texts(json, "notes", why.notes);
  write_objects(json, "others", why.others,
                [&](const explanation& other) { write_explanation(json, other); });
}

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE std::string to_text(const explanation& why, const text_style& style) {
  std::string text = detail::verdict_text(why, style);
  if (why.gpu) {
    text += detail::scopes_table(why, style.verbose);
    text += detail::kernels_table(why, style.verbose ? 30 : 5);
    text += detail::footnotes(why);
  }
  return why.others.empty() ? text : text + detail::others_text(why, style);
}

GPUGUARD_DETAIL_INLINE std::string to_json(const explanation& why) {
  detail::json_writer json(2);
  json.begin_object();
  json.key("format").value(1);
  detail::write_explanation(json, why);
  json.end_object();
  return json.finish();
}

GPUGUARD_DETAIL_INLINE void print_explanation(const explanation& why, std::FILE* stream, bool verbose) {
  std::fputs(to_text(why, {detail::wants_colour(stream), verbose}).c_str(), stream);
  std::fflush(stream);
}

GPUGUARD_DETAIL_END_INTERFACE
