#pragma once

#include <chrono>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <string>

#include <gpuguard/detail/text/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline constexpr const char* duration_advice = "write it as 500ms, 30s, 10m or 1h";

/// From 0 to a year. A bare number is seconds.
inline std::optional<std::chrono::milliseconds> parse_duration(const std::string& text) {
  char* rest = nullptr;
  double milliseconds = std::strtod(text.c_str(), &rest);
  const std::string unit = lower_case(trim(rest));
  if (unit.empty() || unit == "s" || unit == "sec") {
    milliseconds *= 1e3;
  } else if (unit == "m" || unit == "min" || unit == "h") {
    milliseconds *= unit == "h" ? 3600e3 : 60e3;
  } else if (unit != "ms") {
    return std::nullopt;
  }
  constexpr double a_year = 365 * 24 * 3600e3;
  if (rest == text.c_str() || std::isnan(milliseconds) || milliseconds < 0 || milliseconds > a_year)
    return std::nullopt;
  return std::chrono::milliseconds(std::llround(std::ceil(milliseconds)));
}

GPUGUARD_DETAIL_END_INTERNAL
