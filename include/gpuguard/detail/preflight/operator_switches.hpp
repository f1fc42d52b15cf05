#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include <gpuguard/detail/process/settings.hpp>
#include <gpuguard/detail/rules/verdict.hpp>
#include <gpuguard/detail/text/spelling.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline finding turned_off(const std::string& check, const std::string& subject = "") {
  return {check, status::skipped, subject, "turned off by GPUGUARD_SKIP"};
}

inline void make_strict(finding& result) {
  append_item(result.evidence, cat("strict mode made this '", to_string(result.status), "' a failure"), "; ");
  result.status = status::fail;
}

/// What an operator can change without a rebuild.
struct operator_switches {
  std::vector<std::string> skip = ids_in("GPUGUARD_SKIP");
  std::vector<std::string> warn = ids_in("GPUGUARD_WARN");
  bool strict = switch_setting("GPUGUARD_STRICT").value_or(false);

  [[nodiscard]] bool skips(std::string_view check) const { return holds(skip, lower_case(check)); }

  void apply(finding& result, bool caller_is_strict) const {
    if (skips(result.check)) result = turned_off(result.check, result.subject);
    weigh(result, caller_is_strict);
  }

  /// GPUGUARD_WARN outranks strictness: it is how an operator lets one known fault through.
  void weigh(finding& result, bool caller_is_strict) const {
    if (holds(warn, lower_case(result.check))) {
      if (result.status != status::fail) return;
      result.status = status::warn;
      append_item(result.evidence, "GPUGUARD_WARN made this failure a warning", "; ");
    } else if ((strict || caller_is_strict) &&
               (result.status == status::warn || result.status == status::unknown)) {
      make_strict(result);
    }
  }

  /// A misspelt id would leave on the very check that the operator meant to switch off.
  [[nodiscard]] __attribute__((cold)) std::vector<finding> misspelt_ids(const std::vector<std::string>& known,
                                                                        bool only_near_misses) const {
    std::vector<finding> findings;
    for (const auto* ids : {&skip, &warn}) {
      const char* name = ids == &skip ? "GPUGUARD_SKIP" : "GPUGUARD_WARN";
      for (const std::string& id : *ids) {
        const std::string closest = closest_to(id, known);
        const int distance = typing_distance(id, lower_case(closest));
        const bool near = distance <= 2;
        if (distance == 0 || (only_near_misses && !near)) continue;
        findings.push_back(
            verdict(status::warn, cat(name, " names no check '", id, "'"), cat(name, "=", setting(name)),
                    near ? cat("did you mean '", closest, "'?") : "the checks are " + join(known)));
      }
    }
    return findings;
  }

  /// Those of this process, whichever snapshot is being judged.
  [[nodiscard]] __attribute__((cold)) static std::vector<finding> misspelt_variables() {
    const std::vector<std::string> known = split(
        "GPUGUARD_SKIP GPUGUARD_WARN GPUGUARD_STRICT GPUGUARD_TIMEOUT GPUGUARD_TIMING GPUGUARD_SAMPLE "
        "GPUGUARD_REPORT "
        "GPUGUARD_REPORT_EVERY GPUGUARD_COPY_THREADS GPUGUARD_TUNING_CACHE",
        " ");
    std::vector<finding> findings;
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
      const std::string name(*entry, std::strcspn(*entry, "="));
      if (!starts_with(lower_case(name), "gpu") || holds(known, name)) continue;
      const std::string meant = closest_to(lower_case(name), known);
      if (typing_distance(lower_case(name), lower_case(meant)) > 2) continue;
      findings.push_back(verdict(status::warn,
                                 cat(name, " looks like a misspelt ", meant, ", and gpuguard ignores it"), {},
                                 "rename it to " + meant));
    }
    return findings;
  }

 private:
  static std::string closest_to(const std::string& lowered, const std::vector<std::string>& known) {
    return *std::min_element(known.begin(), known.end(), [&](const std::string& a, const std::string& b) {
      return typing_distance(lowered, lower_case(a)) < typing_distance(lowered, lower_case(b));
    });
  }

  static std::vector<std::string> ids_in(const char* name) {
    return split(lower_case(setting(name)), ",;: \t\"'");
  }
};

GPUGUARD_DETAIL_END_INTERNAL
