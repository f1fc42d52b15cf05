#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/text/fingerprint.hpp>
#include <gpuguard/detail/tuning/race.hpp>

// The text of a tuning cache, as docs/benchmark-mode.md describes it. Later releases must go on reading it.

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline constexpr std::string_view cache_signature = "gpuguard tuning cache, format ";
inline constexpr int cache_format = 1;

struct cache_key {
  std::string operation;
  std::string shape;
  /// The GPU model and the versions. A plan for another platform is stale here, and may serve another host.
  std::string platform;

  [[nodiscard]] bool same_problem(const cache_key& other) const {
    return operation == other.operation && shape == other.shape;
  }
  bool operator<(const cache_key& other) const {
    if (operation != other.operation) return operation < other.operation;
    return shape != other.shape ? shape < other.shape : platform < other.platform;
  }
};

using cached_plans = std::map<cache_key, race_result>;

struct cache_content {
  cached_plans plans;
  std::size_t damaged_lines = 0;
  /// Why the file must be neither used nor replaced.
  std::string refusal;
};

inline std::string escaped_field(std::string_view text) {
  std::string out;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    out += byte < 0x20 || c == '%' ? "%" + hex(byte, 2) : std::string(1, c);
  }
  return out;
}

inline std::vector<std::string> unescaped_fields(std::string_view line) {
  std::vector<std::string> fields(1);
  for (std::size_t at = 0; at < line.size(); ++at) {
    if (line[at] == '\t') {
      fields.emplace_back();
    } else if (line[at] == '%') {
      fields.back() +=
          static_cast<char>(parse_integer<unsigned char>(line.substr(at + 1, 2), 16).value_or(0));
      at += 2;
    } else {
      fields.back() += line[at];
    }
  }
  return fields;
}

inline std::string cache_text(const cached_plans& plans) {
  std::string text = cat(cache_signature, cache_format, "\n");
  for (const auto& [key, plan] : plans) {
    const std::string line =
        cat(escaped_field(key.operation), "\t", escaped_field(key.shape), "\t", escaped_field(key.platform),
            "\t", escaped_field(plan.winner), "\t", plan.time.count(), "\t", plan.heuristic_time.count());
    text += cat(line, "\t", fingerprint(line), "\n");
  }
  return text;
}

/// Returns false if the line is damaged.
inline bool parse_cache_line(std::string_view line, cached_plans& plans) {
  const std::vector<std::string> fields = unescaped_fields(line);
  if (fields.size() != 7 || trim(fields[6]) != fingerprint(line.substr(0, line.rfind('\t')))) return false;
  const auto time = parse_integer<std::int64_t>(fields[4]);
  const auto heuristic_time = parse_integer<std::int64_t>(fields[5]);
  if (time < 0 || heuristic_time < 0) return false;
  plans[{fields[0], fields[1], fields[2]}] = {fields[3], std::chrono::nanoseconds(*time),
                                              std::chrono::nanoseconds(*heuristic_time)};
  return true;
}

inline cache_content parse_cache(std::string_view text) {
  cache_content content;
  if (starts_with(text, "\xEF\xBB\xBF")) text.remove_prefix(3);
  const std::vector<std::string> lines = split(text, "\r\n");
  if (lines.empty()) return content;
  const std::string_view heading = trim(lines.front());
  const auto format = starts_with(heading, cache_signature)
                          ? parse_integer<int>(heading.substr(cache_signature.size()))
                          : std::nullopt;
  if (format != cache_format) {
    content.refusal = format > cache_format ? cat("it has format ", *format, ", from a newer gpuguard")
                                            : "it is not a tuning cache, or not in UTF-8";
    return content;
  }
  for (std::size_t i = 1; i < lines.size(); ++i) {
    if (!trim(lines[i]).empty() && !parse_cache_line(lines[i], content.plans)) ++content.damaged_lines;
  }
  return content;
}

GPUGUARD_DETAIL_END_INTERNAL
