#pragma once

#include <chrono>
#include <cstdlib>
#include <optional>
#include <string>

#include <gpuguard/detail/process/warnings.hpp>
#include <gpuguard/detail/text/duration.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The variable without the blanks round it; empty if it is not set.
inline std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return std::string(trim(value != nullptr ? value : ""));
}

/// A switch. A value that is neither on nor off is reported, and counts as not set.
inline std::optional<bool> switch_setting(const char* name) {
  const std::string value = lower_case(setting(name));
  if (value == "1" || value == "true" || value == "on" || value == "yes") return true;
  if (value == "0" || value == "false" || value == "off" || value == "no") return false;
  if (!value.empty()) warn_once(name, cat(name, "=", setting(name), " is ignored: use 1 or 0"));
  return std::nullopt;
}

inline std::optional<unsigned> count_setting(const char* name) {
  const std::string value = setting(name);
  const auto count = parse_integer<unsigned>(value);
  if (count && *count > 0) return count;
  if (!value.empty()) warn_once(name, cat(name, "=", value, " is ignored: use a whole number from 1 up"));
  return std::nullopt;
}

inline std::optional<std::chrono::milliseconds> duration_setting(const char* name) {
  const std::string value = setting(name);
  const auto time = parse_duration(value);
  if (!time && !value.empty()) warn_once(name, cat(name, "=", value, " is ignored: ", duration_advice));
  return time;
}

GPUGUARD_DETAIL_END_INTERNAL
