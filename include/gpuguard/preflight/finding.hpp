#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/config.hpp>

namespace gpuguard { inline namespace v1 {

/// Worst first.
enum class status { fail, warn, unknown, pass, skipped };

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

namespace detail {

/// The ids of what only a collective preflight can find: ranks that differ, and one that was not judged.
inline constexpr const char* ranks_check = "ranks";
inline constexpr const char* rank_error_check = "rank_error";

/// Equals keep their order.
inline void sort_worst_first(std::vector<finding>& findings) {
  std::vector<finding> sorted;
  for (const status level : {status::fail, status::warn, status::unknown, status::pass, status::skipped}) {
    for (const finding& each : findings) {
      if (each.status == level) sorted.push_back(each);
    }
  }
  findings.swap(sorted);
}

/// A rule's answer. The engine adds the check's id, and the device for a rule about one.
__attribute__((noinline)) inline finding verdict(status result, std::string_view summary,
                                                 std::string_view evidence = {}, std::string_view fix = {}) {
  return {{}, result, {}, std::string(summary), std::string(evidence), std::string(fix)};
}

inline finding about(std::string_view subject, finding result) {
  result.subject = subject;
  return result;
}

}  // namespace detail
}}  // namespace gpuguard::v1
