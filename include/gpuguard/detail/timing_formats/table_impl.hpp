#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <gpuguard/detail/text/table.hpp>
#include <gpuguard/detail/timing_formats/columns.hpp>
#include <gpuguard/timing/formats/table.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

__attribute__((cold)) inline std::string remarks_on(const scope_timing& scope) {
  std::string text;
  if (scope.bytes_per_second) append_item(text, rate_text(*scope.bytes_per_second));
  if (scope.items_per_second) {
    append_item(text, scaled_text(*scope.items_per_second, 1000, {"", "k", "M", "G", "T"}) + " items/s");
  }
  if (scope.host) {
    append_item(text, cat("host ", duration_text(scope.host), ", backlog ", duration_text(scope.backlog)));
  }
  if (scope.sampled_out > 0) append_item(text, cat(scope.measured, " sampled"));
  if (scope.replays > 0) append_item(text, "only the graph replays that were read out");
  if (scope.not_measured > 0) append_item(text, cat(scope.not_measured, " not measured"));
  if (scope.pending > 0) append_item(text, cat(scope.pending, " pending"));
  return text;
}

__attribute__((cold)) inline table_row row_for(const scope_timing& scope, std::size_t depth) {
  const char* estimate = scope.sampled_out > 0 && scope.total ? "~" : "";
  return {std::string(2 * depth, ' ') + printable(scope.name),
          scope.kind == timer_kind::host ? "host" : (scope.device ? cat("GPU ", *scope.device) : "-"),
          cat(scope.calls),
          estimate + duration_text(scope.total),
          estimate + duration_text(scope.self),
          duration_text(scope.first),
          duration_text(scope.mean),
          duration_text(scope.min),
          duration_text(scope.p50),
          duration_text(scope.p99),
          duration_text(scope.max),
          remarks_on(scope)};
}

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

__attribute__((cold)) GPUGUARD_DETAIL_INLINE std::string to_text(const timing_report& report) {
  std::vector<detail::table_row> rows{
      {"scope", "on", "calls", "total", "self", "first", "mean", "min", "p50", "p99", "max", ""}};
  detail::for_each_scope(report, [&](const scope_timing& scope, const auto& ancestors) {
    rows.push_back(detail::row_for(scope, ancestors.size()));
  });
  std::string text = rows.size() > 1 ? detail::aligned(rows, 2) : "gpuguard: no scopes were timed\n";
  for (const detail::gap_row& gap : detail::gap_rows(report.gaps)) {
    if (gap.count > 0) text += detail::cat(detail::counted(gap.count, "call"), " ", gap.explanation, "\n");
  }
  for (const throttled_time& gpu : report.throttling) {
    if (gpu.throttled.count() == 0) continue;
    text += detail::cat("GPU ", gpu.device, " was throttled for ", detail::duration_text(gpu.throttled),
                        " of the ", detail::duration_text(gpu.watched),
                        " watched, so these times overstate a healthy card's\n");
  }
  return text;
}

GPUGUARD_DETAIL_END_INTERFACE
