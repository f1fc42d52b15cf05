#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/detail/text/text.hpp>
#include <gpuguard/detail/text/unicode.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline std::string duration_text(const std::optional<std::chrono::nanoseconds>& time) {
  return time ? scaled_text(static_cast<double>(time->count()), 1000, {" ns", " us", " ms", " s"}) : "-";
}

inline std::string ratio_text(std::chrono::nanoseconds time, std::chrono::nanoseconds to) {
  if (to.count() <= 0) return "-";
  return fixed(static_cast<double>(time.count()) / static_cast<double>(to.count()), 2) + "x";
}

using table_row = std::vector<std::string>;

/// Rows of one length. The first `text_columns` go to the left and the others to the right, but for the last,
/// which is a remark.
__attribute__((cold)) inline std::string aligned(const std::vector<table_row>& rows,
                                                 std::size_t text_columns) {
  const std::size_t remark = rows.front().size() - 1;
  std::vector<std::size_t> widths(remark);
  for (const table_row& row : rows) {
    for (std::size_t i = 0; i < remark; ++i) widths[i] = std::max(widths[i], display_width(row[i]));
  }
  std::string text;
  for (const table_row& row : rows) {
    for (std::size_t i = 0; i < remark; ++i) {
      const std::string padding(widths[i] - display_width(row[i]), ' ');
      text += cat(i == 0 ? "" : "  ", i < text_columns ? row[i] + padding : padding + row[i]);
    }
    text += row[remark].empty() ? "\n" : cat("  ", row[remark], "\n");
  }
  return text;
}

GPUGUARD_DETAIL_END_INTERNAL
