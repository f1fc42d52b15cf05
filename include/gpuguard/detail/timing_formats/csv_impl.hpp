#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <type_traits>

#include <gpuguard/detail/text/unicode.hpp>
#include <gpuguard/detail/timing_formats/columns.hpp>
#include <gpuguard/timing/formats/csv.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Quoted, and behind an apostrophe where a spreadsheet would take it for a formula.
__attribute__((cold)) inline std::string csv_text(std::string_view text) {
  const std::string_view start = trim(text).substr(0, 1);
  const bool formula = !start.empty() && contains("=+-@", start);
  std::string cell = formula || starts_with(text, "\t") || starts_with(text, "\r") ? "\"'" : "\"";
  while (!text.empty()) {
    const character next = take_character(text);
    if (next.code == '"') cell += '"';
    cell += is_control(next.code) && !contains("\t\r\n", next.bytes) ? printable(next.bytes)
                                                                     : std::string(next.bytes);
  }
  return cell + '"';
}

inline std::string csv_row(const std::string& path, std::size_t depth, const scope_timing& scope,
                           const char* kind) {
  std::string row = cat(csv_text(path), ",", csv_text(scope.name), ",", depth, ",", kind);
  for_each_column(scope, [&row](const char*, const auto& value) {
    row += ',';
    if (!value) return;
    if constexpr (std::is_floating_point_v<std::decay_t<decltype(*value)>>) {
      row += fixed(*value, 3);
    } else {
      row += cat(*value);
    }
  });
  return row + '\n';
}

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

__attribute__((cold)) GPUGUARD_DETAIL_INLINE std::string to_csv(const timing_report& report) {
  std::string text = "path,name,depth,kind";
  detail::for_each_column(scope_timing{},
                          [&text](const char* name, const auto&) { text += detail::cat(",", name); });
  text += '\n';
  detail::for_each_scope(report, [&text](const scope_timing& scope, const auto& ancestors) {
    std::string path;
    for (const scope_timing* ancestor : ancestors) path += ancestor->name + "/";
    text += detail::csv_row(path + scope.name, ancestors.size(), scope, to_string(scope.kind));
  });
  if (report.gaps.too_many_scopes > 0) {
    scope_timing dropped;
    dropped.calls = dropped.not_measured = report.gaps.too_many_scopes;
    text += detail::csv_row("", 0, dropped, "dropped");
  }
  for (const throttled_time& gpu : report.throttling) {
    scope_timing row;
    row.device = gpu.device;
    row.total = gpu.throttled;
    if (gpu.throttled.count() > 0) text += detail::csv_row("", 0, row, "throttled");
  }
  return text;
}

GPUGUARD_DETAIL_END_INTERFACE
