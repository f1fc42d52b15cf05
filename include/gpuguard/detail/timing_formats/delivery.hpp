#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/system/files.hpp>
#include <gpuguard/detail/timing/registry.hpp>
#include <gpuguard/detail/timing/timing_switches.hpp>
#include <gpuguard/detail/timing_formats/chrome_trace.hpp>
#include <gpuguard/detail/timing_formats/columns.hpp>
#include <gpuguard/timing/formats/csv.hpp>
#include <gpuguard/timing/formats/json.hpp>
#include <gpuguard/timing/formats/table.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

__attribute__((cold)) inline std::string render(const timing_report& report, timing_format format) {
  if (format == timing_format::table) return to_text(report);
  if (format == timing_format::json) return to_json(report);
  if (format == timing_format::csv) return to_csv(report);
  const scopes_in_use in_use;
  trace recorded = shared_until_fork<trace_log>().read();
  if (recorded.spans.empty() && !report.scopes.empty()) {
    warn_once("trace",
              shared<timing_switches>().has_traced
                  ? "the trace is empty: no scope was measured while tracing was on, or a reset lost them"
                  : "the trace is empty: call gpuguard::set_tracing(true) before the work");
  }
  return chrome_trace_writer().write(std::move(recorded), shared_until_fork<sensor_history>().readings());
}

inline std::uint64_t calls_in(const timing_report& report) {
  std::uint64_t calls = report.gaps.too_many_scopes;
  for_each_scope(report, [&calls](const scope_timing& scope, const auto&) { calls += scope.calls; });
  return calls;
}

/// Writes what GPUGUARD_REPORT asks for, and remembers what it last wrote.
class report_desk {
 public:
  static constexpr const char* shared_name = "report desk";

  /// With placeholders filled in, and with paths that a later `chdir` does not move.
  [[nodiscard]] std::vector<report_request> requests() const {
    std::vector<report_request> requests = requested_reports();
    for (report_request& request : requests) {
      request.path = expand_placeholders(request.path);
      if (!request.path.empty() && request.path.front() != '/')
        request.path = cat(directory_, "/", request.path);
    }
    return requests;
  }

  [[nodiscard]] bool is_news(const timing_report& report) {
    const std::lock_guard lock(mutex_);
    return calls_in(report) != 0 && state_of(report) != delivered_;
  }

  /// Writes the files, and returns the text of the requests that name none.
  [[nodiscard]] __attribute__((cold)) std::string deliver(const timing_report& report,
                                                          const std::vector<report_request>& requests) {
    const std::lock_guard lock(mutex_);
    std::string for_stream;
    for (const report_request& request : requests) {
      const std::string text = render(report, request.format);
      if (request.path.empty()) {
        for_stream += text;
      } else if (const int code = replace_file(request.path, text)) {
        // The run's figures must not be lost to a mistyped path.
        std::fprintf(stderr, "gpuguard: GPUGUARD_REPORT: %s\n%s",
                     printable(write_failure_text(request.path, code)).c_str(), to_text(report).c_str());
      }
    }
    delivered_ = state_of(report);
    return for_stream;
  }

 private:
  using state = std::array<std::uint64_t, 3>;

  static state state_of(const timing_report& report) {
    return {registry().resets, calls_in(report), report.gaps.pending};
  }

  const std::string directory_ = real_path(".");
  interruptible_mutex mutex_;
  state delivered_{};
};

inline report_desk& desk() { return shared_until_fork<report_desk>(); }

inline void write_and_flush(const std::string& text, std::FILE* stream) {
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

GPUGUARD_DETAIL_END_INTERNAL
