// The table of all checks, and the variables that skip them or change their verdicts.

#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gpuguard/preflight.hpp>

#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/errors.hpp>
#include <gpuguard/detail/base/text.hpp>
#include <gpuguard/detail/checks/arch_rules.hpp>
#include <gpuguard/detail/checks/cudnn_rules.hpp>
#include <gpuguard/detail/checks/driver_rules.hpp>
#include <gpuguard/detail/checks/findings.hpp>
#include <gpuguard/detail/checks/hardware_rules.hpp>
#include <gpuguard/detail/checks/host_rules.hpp>
#include <gpuguard/detail/checks/software_rules.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// What has to be probed for a check.
enum class reads : unsigned {
  nothing = 0,
  gpus = 1U << 0U,
  modules = 1U << 1U,
  cudnn = 1U << 2U,
  benchmark_mode = 1U << 3U,
  /// Whether a slowdown lasts, which takes a second where there is one.
  slowdowns = 1U << 4U,
  /// The load test, if the application asked for one.
  load = 1U << 5U,
  /// The GPUs, and what NVML says of them.
  sensors = gpus | 1U << 6U,
  libraries = 1U << 7U,
  /// These two read the GPUs only along with another check, so that skipping the older checks still spares
  /// NVML.
  peers = 1U << 8U,
  cpu = 1U << 9U,
};

constexpr reads operator|(reads a, reads b) {
  return static_cast<reads>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}

constexpr bool includes(reads all, reads one) { return (all | one) == all; }

enum class applies_to { hosts, hosts_and_files };

struct built_in_check {
  const char* id;
  std::vector<finding> (*rule)(const snapshot&, const requirements&);
  reads input;
  applies_to subject = applies_to::hosts;
};

/// The report has the checks in this order.
inline constexpr std::array built_in_checks{
    built_in_check{"driver", judge_driver_and_gpus, reads::sensors},
    built_in_check{"arch", judge_arch, reads::gpus | reads::modules, applies_to::hosts_and_files},
    built_in_check{"cudnn", judge_cudnn, reads::gpus | reads::cudnn | reads::libraries,
                   applies_to::hosts_and_files},
    built_in_check{"benchmark_mode", judge_benchmark_mode, reads::benchmark_mode},
    built_in_check{"thermal", on_each_gpu<judge_thermal>, reads::sensors | reads::slowdowns | reads::load},
    built_in_check{"power", on_each_gpu<judge_power>, reads::sensors | reads::slowdowns | reads::load},
    built_in_check{"memory_health", on_each_gpu<judge_memory_health>, reads::sensors},
    built_in_check{"pcie", on_each_gpu<judge_pcie>, reads::sensors | reads::load},
    built_in_check{"build", judge_build, reads::modules, applies_to::hosts_and_files},
    built_in_check{"environment", judge_environment, reads::nothing},
    built_in_check{"resources", judge_resources, reads::sensors},
    built_in_check{"libraries", judge_libraries, reads::libraries | reads::modules,
                   applies_to::hosts_and_files},
    built_in_check{"cpu", judge_cpu, reads::cpu},
    built_in_check{"interconnect", judge_interconnect, reads::peers | reads::libraries | reads::cpu},
};

/// The ids that a single assertion runs. Empty: all of them.
using check_selection = std::vector<std::string_view>;

inline bool is_chosen(const built_in_check& check, const check_selection& only) {
  return only.empty() || holds(only, check.id);
}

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
  known.push_back(growth_check);
  known.push_back(slowdown_check);
  known.push_back(failure_check);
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

inline void print_if_any(const report& result, status at_least) {
  if (!result.findings.empty() && result.findings.front().status <= at_least) print_report(result);
}

/// Throws on a failure; otherwise prints the report if it holds anything as bad as `printed`.
inline report enforce(report result, status printed, call_site where) {
  if (!result.ok()) throw_or_exit(preflight_error(std::move(result)), where);
  print_if_any(result, printed);
  return result;
}

GPUGUARD_DETAIL_END_INTERNAL
