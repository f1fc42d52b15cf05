#pragma once

#include <string>
#include <vector>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Worst first.
enum class status { fail, warn, unknown, pass, skipped };

struct finding {
  std::string check = {};
  gpuguard::status status = gpuguard::status::unknown;
  /// The device or file that it is about.
  std::string subject = {};
  std::string summary = {};
  std::string evidence = {};
  std::string fix = {};
  /// In a report on a whole job, the ranks that it holds for.
  std::vector<int> ranks = {};
};

[[nodiscard]] constexpr const char* to_string(status value) noexcept {
  switch (value) {
    case status::fail:
      return "fail";
    case status::warn:
      return "warn";
    case status::unknown:
      return "unknown";
    case status::pass:
      return "pass";
    case status::skipped:
      break;
  }
  return "skipped";
}

GPUGUARD_DETAIL_END_INTERFACE
