// Text that is safe to print, and tables that line up whatever characters they hold.

#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/base/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct character {
  char32_t code = 0xFFFD;
  std::string_view bytes = "\xEF\xBF\xBD";
};

/// Takes the first character off `text`. A byte that is not valid UTF-8 comes back as U+FFFD.
inline character take_character(std::string_view& text) {
  const std::string_view all = text;
  const auto lead = static_cast<unsigned char>(all.front());
  text.remove_prefix(1);
  if (lead < 0x80) return {lead, all.substr(0, 1)};

  const std::size_t length = lead >= 0xF0 ? 4 : (lead >= 0xE0 ? 3 : 2);
  if (lead < 0xC2 || lead > 0xF4 || all.size() < length) return {};
  char32_t code = lead & (0x7FU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(all[i]);
    if ((next & 0xC0U) != 0x80) return {};
    code = code << 6U | (next & 0x3FU);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  if (overlong || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) return {};
  text = all.substr(length);
  return {code, all.substr(0, length)};
}

inline bool is_control(char32_t code) { return code < 0x20 || (code >= 0x7F && code < 0xA0); }

/// Text that cannot move a terminal's cursor, change its colours or forge a line.
inline std::string printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const character next = take_character(text);
    if (next.code == '\n') {
      out += "\\n";
    } else if (is_control(next.code)) {
      out += "\\x" + hex(next.code, 2);
    } else {
      out += next.bytes;
    }
  }
  return out;
}

/// Terminal columns: none for a combining accent, two for East Asian scripts and emoji.
inline std::size_t display_width(std::string_view text) {
  std::size_t width = 0;
  while (!text.empty()) {
    const char32_t code = take_character(text).code;
    const auto within = [code](char32_t first, char32_t last) { return code >= first && code <= last; };
    if (within(0x300, 0x36F) || within(0xFE00, 0xFE0F)) continue;
    const bool wide = within(0x2E80, 0xA4CF) || within(0xAC00, 0xD7A3) || within(0xF900, 0xFAFF) ||
                      within(0xFF00, 0xFF60) || within(0x1F300, 0x1FAFF) || within(0x20000, 0x3FFFD);
    width += wide ? 2 : 1;
  }
  return width;
}

inline std::string duration_text(const std::optional<std::chrono::nanoseconds>& time) {
  return time ? scaled_text(static_cast<double>(time->count()), 1000, {" ns", " us", " ms", " s"}) : "-";
}

inline std::string long_time_text(std::chrono::milliseconds time) {
  const double seconds = std::chrono::duration<double>(time).count();
  if (seconds < 120) return fixed(seconds, seconds < 10 ? 1 : 0) + " s";
  return seconds < 7200 ? fixed(seconds / 60, 0) + " min" : fixed(seconds / 3600, 1) + " h";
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
