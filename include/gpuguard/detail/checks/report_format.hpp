// Findings as text and as JSON.

#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

#include <gpuguard/preflight.hpp>

#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/json_writer.hpp>
#include <gpuguard/detail/base/terminal_text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Calls `visit(key, text)` for each key that a finding has in every JSON document.
template <class Visit>
void visit_keys(const finding& each, Visit visit) {
  visit("check", each.check);
  visit("status", to_string(each.status));
  visit("subject", each.subject);
  visit("summary", each.summary);
  visit("evidence", each.evidence);
  visit("fix", each.fix);
}

inline void write_keys(json_writer& json, const finding& each) {
  visit_keys(each, [&json](const char* key, std::string_view text) { json.key(key).value(text); });
}

inline bool wants_colour(std::FILE* stream) {
  return ::isatty(::fileno(stream)) == 1 && setting("NO_COLOR").empty() && setting("TERM") != "dumb";
}

inline std::string status_label(status value, bool colour) {
  const bool loud = value == status::fail || value == status::warn;
  std::string label = loud ? (value == status::fail ? "FAIL" : "WARN") : to_string(value);
  const std::string padding(8 - label.size(), ' ');
  const char* code = loud ? (value == status::fail ? "1;31" : "1;33") : (value == status::pass ? "32" : "2");
  return colour ? cat("\x1b[", code, "m", label, "\x1b[0m", padding) : label + padding;
}

__attribute__((cold)) inline std::string place_text(const report& result) {
  if (result.job) {
    return cat(" among ", counted(static_cast<std::uint64_t>(result.job->ranks), "rank"), " on ",
               counted(static_cast<std::uint64_t>(result.job->hosts), "host"));
  }
  return cat(result.host.empty() ? "" : " on " + printable(result.host),
             result.rank ? cat(", rank ", *result.rank) : "");
}

__attribute__((cold)) inline std::string heading(const report& result) {
  std::vector<std::string> failed;
  std::uint64_t warnings = 0;
  for (const finding& each : result.findings) {
    if (each.status == status::fail && !holds(failed, each.check)) failed.push_back(each.check);
    if (each.status == status::warn) ++warnings;
  }
  std::string text = failed.empty() ? "gpuguard: no check failed"
                                    : cat("gpuguard: ", counted(failed.size(), "check"), " failed");
  if (warnings > 0) text += ", " + counted(warnings, "warning");
  text += place_text(result) + '\n';
  for (const reported_gpu& gpu : result.gpus) {
    text += cat("  ", printable(trim(cat(gpu.name, " ", gpu.uuid))), "\n");
  }
  return text;
}

__attribute__((cold)) inline std::string finding_text(const finding& each, const text_style& style) {
  std::string text = cat(status_label(each.status, style.colour), printable(each.check), ": ");
  if (!each.subject.empty()) text += printable(each.subject) + ": ";
  text += printable(each.summary) + "\n";
  if (each.status > status::warn && !style.verbose) return text;
  const auto add = [&text](const char* label, const std::string& body) {
    if (!body.empty()) text += cat("        ", label, printable(body), "\n");
  };
  add("evidence: ", each.evidence);
  add("fix:      ", each.fix);
  if (each.status == status::fail) {
    add("override: ", cat("GPUGUARD_WARN=", each.check, " makes this a warning; GPUGUARD_SKIP=", each.check,
                          " turns it off"));
  }
  return text;
}

/// A job can have thousands. Its first few are spelt out, and a few more get a line each.
__attribute__((cold)) inline std::string findings_text(const report& result, const text_style& style) {
  constexpr std::size_t few = 3;
  const bool abridged = result.job && !style.verbose;
  std::string text;
  std::size_t count = 0;
  for (const finding& each : result.findings) {
    if (each.status > status::unknown && !style.verbose) continue;
    if (++count > 2 * few && abridged) continue;
    const std::string whole = finding_text(each, style);
    text += abridged && count > few ? whole.substr(0, whole.find('\n') + 1) : whole;
  }
  if (abridged && count > 2 * few)
    text += cat("        and ", count - 2 * few, " more; the verbose and JSON reports have them all\n");
  return text;
}

GPUGUARD_DETAIL_END_INTERNAL
