#pragma once

#include <cstdio>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/preflight/report_wording.hpp>
#include <gpuguard/preflight/report_text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

__attribute__((cold)) GPUGUARD_DETAIL_INLINE std::string to_text(const report& result,
                                                                 const text_style& style) {
  std::string text = detail::heading(result) + detail::findings_text(result, style);
  if (style.verbose) return text;
  std::set<std::string> mentioned;
  for (const finding& each : result.findings) {
    if (each.status <= status::unknown) mentioned.insert(each.check);
  }
  for (const status quiet : {status::pass, status::skipped}) {
    std::vector<std::string> checks;
    for (const finding& each : result.findings) {
      if (each.status == quiet && mentioned.insert(each.check).second) checks.push_back(each.check);
    }
    if (!checks.empty()) {
      text += detail::cat(detail::status_label(quiet, style.colour), detail::printable(detail::join(checks)),
                          "\n");
    }
  }
  return text;
}

GPUGUARD_DETAIL_INLINE void print_report(const report& result, std::FILE* stream, bool verbose) {
  std::fputs(to_text(result, {detail::wants_colour(stream), verbose}).c_str(), stream);
  std::fflush(stream);
}

GPUGUARD_DETAIL_END_INTERFACE
