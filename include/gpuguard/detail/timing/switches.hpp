// What the variables and the program have asked of the timers.

#pragma once

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/timing.hpp>

#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/stdx.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct report_request {
  timing_format format;
  /// Empty: the stream that the report would have gone to.
  std::string path;
};

inline std::optional<timing_format> format_named(std::string_view name) {
  const std::string lowered = lower_case(name);
  if (lowered == "table" || lowered == "text" || lowered == "tree" || lowered == "txt") {
    return timing_format::table;
  }
  if (lowered == "json") return timing_format::json;
  if (lowered == "csv") return timing_format::csv;
  if (lowered == "trace") return timing_format::trace;
  return std::nullopt;
}

/// "FORMAT", "FORMAT:PATH", or a path whose ending tells the format.
__attribute__((cold)) inline std::optional<report_request> parse_report_request(std::string_view item) {
  const std::size_t colon = item.find(':');
  if (const auto format = format_named(trim(item.substr(0, colon)))) {
    return report_request{*format,
                          colon == std::string_view::npos ? "" : std::string(trim(item.substr(colon + 1)))};
  }
  const std::string name = lower_case(file_name(item));
  if (!contains(name, ".")) return std::nullopt;
  const auto format = format_named(name.substr(name.rfind('.') + 1));
  // "jsno:out.json" is a slip, not a file name.
  if (!format || (colon != std::string_view::npos && colon < item.find('/'))) return std::nullopt;
  return report_request{
      *format == timing_format::json && contains(name, "trace.json") ? timing_format::trace : *format,
      std::string(item)};
}

/// A blank may be part of a path, so it parts items only before a format and its colon.
inline std::vector<std::string> report_items(std::string list) {
  for (std::size_t blank = list.find(' '); blank != std::string::npos; blank = list.find(' ', blank + 1)) {
    const std::size_t colon = list.find(':', blank);
    if (colon != std::string::npos && format_named(list.substr(blank + 1, colon - blank - 1)))
      list[blank] = ',';
  }
  return split(list, ",;");
}

inline bool are_reports_requested() { return !setting("GPUGUARD_REPORT").empty(); }

/// What GPUGUARD_REPORT asks for. An item that cannot be read becomes the table.
__attribute__((cold)) inline std::vector<report_request> requested_reports() {
  std::vector<report_request> requests;
  for (const std::string& item : report_items(setting("GPUGUARD_REPORT"))) {
    if (trim(item).empty() || lower_case(trim(item)) == "none") continue;
    const auto request = parse_report_request(trim(item));
    if (!request) {
      warn_once("GPUGUARD_REPORT",
                cat("GPUGUARD_REPORT: cannot read '", item,
                    "'; use table, json, csv, trace or none, each with an optional :PATH"));
    }
    requests.push_back(request.value_or(report_request{timing_format::table, {}}));
  }
  return requests;
}

/// Lets the ranks of a job share one setting without sharing a file.
__attribute__((cold)) inline std::string expand_placeholders(const std::string& path) {
  const std::string with_rank = replace_all(path, "{rank}", cat(job_rank().value_or(0)));
  return replace_all(replace_all(with_rank, "{pid}", cat(::getpid())), "{host}", host_name());
}

class marker_writer;

struct timing_switches {
  static constexpr const char* shared_name = "timing switches";

  std::atomic<bool> enabled{switch_setting("GPUGUARD_TIMING").value_or(true)};
  std::atomic<unsigned> sample_every{count_setting("GPUGUARD_SAMPLE").value_or(1)};
  std::atomic<bool> tracing{trace_is_requested()};
  std::atomic<bool> has_traced{tracing.load()};
  std::atomic<marker_writer*> markers{nullptr};

 private:
  static bool trace_is_requested() {
    const auto requests = requested_reports();
    return stdx::any_of(requests,
                        [](const report_request& request) { return request.format == timing_format::trace; });
  }
};

inline bool is_tracing() { return shared<timing_switches>().tracing.load(std::memory_order_relaxed); }

GPUGUARD_DETAIL_END_INTERNAL
