#pragma once

#include <string>
#include <vector>

#include <gpuguard/cluster/rank_timing_formats.hpp>
#include <gpuguard/detail/text/json_writer.hpp>
#include <gpuguard/detail/text/table.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline std::string straggler_text(const scope_across_ranks& scope) {
  if (!scope.straggler) return "";
  std::string text = cat("straggler: rank ", scope.slowest_rank, " on ", printable(scope.slowest_host));
  if (scope.median.count() > 0) text += cat(", ", ratio_text(scope.max, scope.median), " the median");
  return scope.slowest_was_throttled ? text + ", throttled" : text;
}

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE std::string to_text(const rank_timings& timed) {
  using detail::duration_text;
  std::vector<detail::table_row> rows{{"scope", "ranks", "min", "median", "max", ""}};
  for (const scope_across_ranks& scope : timed.scopes) {
    rows.push_back({std::string(2 * (scope.path.size() - 1), ' ') + detail::printable(scope.path.back()),
                    detail::cat(scope.ranks), duration_text(scope.min), duration_text(scope.median),
                    duration_text(scope.max), detail::straggler_text(scope)});
  }
  std::string text = timed.scopes.empty() ? "gpuguard: no scopes were timed\n" : detail::aligned(rows, 1);
  if (timed.incomplete_ranks > 0)
    text += detail::cat("scopes are missing from ", timed.incomplete_ranks, " of ", timed.ranks,
                        " ranks: too many to send, or unreadable\n");
  return text;
}

GPUGUARD_DETAIL_INLINE std::string to_json(const rank_timings& timed) {
  detail::json_writer json(3);
  json.begin_object();
  json.key("format").value(1);
  json.key("ranks").value(timed.ranks);
  json.key("incomplete_ranks").value(timed.incomplete_ranks);
  json.key("scopes").begin_array();
  for (const scope_across_ranks& scope : timed.scopes) {
    json.begin_object();
    json.key("path").begin_array();
    for (const std::string& name : scope.path) json.value(name);
    json.end_array();
    json.key("kind").value(to_string(scope.kind));
    json.key("ranks").value(scope.ranks);
    json.key("min_ns").value(scope.min.count());
    json.key("median_ns").value(scope.median.count());
    json.key("max_ns").value(scope.max.count());
    json.key("slowest_rank").value(scope.slowest_rank);
    json.key("slowest_host").value(scope.slowest_host);
    json.key("straggler").value(scope.straggler);
    json.key("slowest_was_throttled").value(scope.slowest_was_throttled);
    json.end_object();
  }
  json.end_array();
  json.end_object();
  return json.finish();
}

GPUGUARD_DETAIL_END_INTERFACE
