#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/sorting.hpp>
#include <gpuguard/preflight/finding.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// The ids of what only a collective preflight can find: ranks that differ, and one that was not judged.
inline constexpr const char* ranks_check = "ranks";
inline constexpr const char* rank_error_check = "rank_error";
/// Of a job that hangs or has died.
inline constexpr const char* progress_check = "progress";

/// Equals keep their order.
inline void sort_worst_first(std::vector<finding>& findings) {
  sort_stably(findings, [](const finding& a, const finding& b) { return a.status < b.status; });
}

/// A rule's answer. The engine adds the check's id, and the device for a rule about one.
__attribute__((noinline, cold)) inline finding verdict(status result, std::string_view summary,
                                                       std::string_view evidence = {},
                                                       std::string_view fix = {}) {
  return {{}, result, {}, std::string(summary), std::string(evidence), std::string(fix)};
}

inline finding about(std::string_view subject, finding result) {
  result.subject = subject;
  return result;
}

GPUGUARD_DETAIL_END_INTERNAL
