#pragma once

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/system/files.hpp>
#include <gpuguard/detail/timing/report_request.hpp>
#include <gpuguard/detail/timing_formats/chrome_trace.hpp>
#include <gpuguard/detail/timing_formats/columns.hpp>
#include <gpuguard/timing/formats/csv.hpp>
#include <gpuguard/timing/formats/json.hpp>
#include <gpuguard/timing/formats/table.hpp>
#include <gpuguard/timing/timings.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_BUILD {

inline std::string render(const timing_report& report, timing_format format) {
  if (format == timing_format::table) return to_text(report);
  if (format == timing_format::json) return to_json(report);
  if (format == timing_format::csv) return to_csv(report);
  trace recorded = shared_until_fork<trace_log>().read();
  if (recorded.spans.empty() && !report.scopes.empty()) {
    warn_once("trace", "the trace is empty: call gpuguard::set_tracing(true) before the work");
  }
  return chrome_trace_writer().write(std::move(recorded), shared_until_fork<sensor_history>().readings());
}

inline std::uint64_t calls_in(const timing_report& report) {
  std::uint64_t calls = report.gaps.too_many_scopes;
  for_each_scope(report, [&calls](const scope_timing& scope, const auto&) { calls += scope.calls; });
  return calls;
}

struct exit_report_state {
  static constexpr const char* shared_name = "exit report";
  std::atomic<bool> armed{false};
  /// A forked child must not overwrite its parent's files.
  unsigned generation = process().generation;
  std::atomic<std::uint64_t> calls_reported{0};
};

inline void deliver(const timing_report& report, const std::vector<report_request>& requests,
                    std::FILE* stream) {
  for (const report_request& request : requests) {
    const std::string text = render(report, request.format);
    const std::string path = expand_placeholders(request.path);
    if (path.empty()) {
      std::fwrite(text.data(), 1, text.size(), stream);
    } else if (const int code = replace_file(path, text)) {
      // The run's figures must not be lost to a mistyped path.
      std::fprintf(stderr, "gpuguard: GPUGUARD_REPORT: %s\n%s",
                   printable(write_failure_text(path, code)).c_str(), to_text(report).c_str());
    }
  }
  std::fflush(stream);
  shared<exit_report_state>().calls_reported = calls_in(report);
}

/// With GPUGUARD_REPORT set, a program that never prints its timings still reports them.
inline void arm_exit_report() {
  if (!requested_reports() || shared<exit_report_state>().armed.exchange(true)) return;
  std::atexit([] {
    process().exiting = true;
    const exit_report_state& state = shared<exit_report_state>();
    const auto requests = requested_reports();
    if (!requests || state.generation != process().generation) return;
    const timing_report report = timings(pending_work::leave);
    if (calls_in(report) != 0 && calls_in(report) != state.calls_reported) deliver(report, *requests, stdout);
  });
}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_BUILD
