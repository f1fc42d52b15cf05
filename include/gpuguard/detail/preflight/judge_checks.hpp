#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include <gpuguard/detail/errors/raise.hpp>
#include <gpuguard/detail/preflight/checks.hpp>
#include <gpuguard/detail/preflight/operator_switches.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline finding thrown_verdict(const char* thrower, const std::string& reason) {
  return verdict(status::fail, cat(thrower, " threw an exception"), reason,
                 "fix the cause that the exception names");
}

__attribute__((cold)) inline finding run_custom(const custom_check& check, const snapshot& host) {
  finding result;
  std::string reason;
  if (run_contained([&] { result = check.judge(host); }, reason)) return result;
  return thrown_verdict("the check", reason);
}

/// Collects findings under their check ids, with the operator's switches applied.
class report_builder {
 public:
  __attribute__((cold)) report_builder(const snapshot& host, bool strict)
      : strict_(strict), result_(report_on(host)) {}

  [[nodiscard]] const operator_switches& switches() const { return switches_; }

  /// Whether the operator lets `check` run. If not, the report says so.
  bool admit(const std::string& check) {
    if (switches_.skips(check)) add(check, {turned_off(check)});
    return !switches_.skips(check);
  }

  __attribute__((cold)) void add(const std::string& check, std::vector<finding> findings) {
    for (finding& each : findings) {
      each.check = check;
      switches_.weigh(each, strict_);
      // Eight GPUs of one model would otherwise repeat each file's finding eight times.
      if (seen_.insert(cat(check, "\n", each.subject, "\n", each.summary, "\n", each.evidence)).second) {
        result_.findings.push_back(std::move(each));
      }
    }
  }

  report finish() {
    sort_worst_first(result_.findings);
    return std::move(result_);
  }

 private:
  operator_switches switches_;
  bool strict_;
  std::set<std::string> seen_;
  report result_;
};

__attribute__((cold)) inline report judge_checks(const snapshot& host, const requirements& needs,
                                                 const check_selection& only = {}) {
  report_builder builder(host, needs.strict);
  std::vector<std::string> known;
  for (const built_in_check& check : built_in_checks) {
    known.push_back(check.id);
    // Whichever check was asked about, its caller must hear that the probe was given up.
    const bool is_stuck = std::string_view(check.id) == "driver" && !host.driver.stuck_call.empty();
    if (!(is_chosen(check, only) || is_stuck) || !builder.admit(check.id)) continue;
    if (host.files_only && check.subject == applies_to::hosts) {
      builder.add(check.id, {verdict(status::skipped, "only files were judged")});
    } else {
      builder.add(check.id, check.rule(host, needs));
    }
  }
  known.push_back(ranks_check);
  known.push_back(rank_error_check);
  known.push_back(progress_check);
  for (const custom_check& check : needs.custom_checks) {
    if (!holds(known, check.id)) known.push_back(check.id);
    if (builder.admit(check.id)) builder.add(check.id, {run_custom(check, host)});
  }
  // A single assertion does not know the application's own ids, so it reports only slips of the built-in
  // ones.
  builder.add("environment", builder.switches().misspelt_ids(known, !only.empty()));
  if (!builder.switches().skips("environment"))
    builder.add("environment", operator_switches::misspelt_variables());
  return builder.finish();
}

GPUGUARD_DETAIL_END_INTERNAL
