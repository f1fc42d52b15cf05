#pragma once

#include <algorithm>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include <gpuguard/core/error.hpp>
#include <gpuguard/detail/preflight/operator_switches.hpp>
#include <gpuguard/detail/rules/arch.hpp>
#include <gpuguard/detail/rules/benchmark_mode.hpp>
#include <gpuguard/detail/rules/build.hpp>
#include <gpuguard/detail/rules/cudnn.hpp>
#include <gpuguard/detail/rules/driver.hpp>
#include <gpuguard/detail/rules/environment.hpp>
#include <gpuguard/detail/rules/libtorch.hpp>
#include <gpuguard/detail/rules/memory_health.hpp>
#include <gpuguard/detail/rules/pcie.hpp>
#include <gpuguard/detail/rules/power.hpp>
#include <gpuguard/detail/rules/readings.hpp>
#include <gpuguard/detail/rules/resources.hpp>
#include <gpuguard/detail/rules/thermal.hpp>
#include <gpuguard/preflight/report.hpp>
#include <gpuguard/preflight/requirements.hpp>

namespace gpuguard { inline namespace v1 {
namespace detail {

inline std::vector<std::string> built_in_checks() {
  return {"driver",        "arch", "cudnn", "benchmark_mode", "thermal",  "power",
          "memory_health", "pcie", "build", "environment",    "resources"};
}

/// Applies `rule` to each GPU. A GPU that the application may never get cannot fail the run by itself.
inline std::vector<finding> for_each_gpu(
    const snapshot& host, const std::function<std::vector<finding>(const device_snapshot&)>& rule) {
  if (host.devices.empty()) {
    const bool explained = diagnose_driver(host).has_value();
    return {explained ? verdict(status::skipped, "there is no working GPU to judge")
                      : verdict(status::unknown, "no GPU could be examined")};
  }
  std::vector<finding> findings;
  bool some_candidate_works = false;
  for (device_snapshot gpu : host.devices) {
    if (!gpu.nvml_error) gpu.nvml_error = host.driver.nvml_error;
    bool fails = false;
    for (finding& result : rule(gpu)) {
      if (result.subject.empty()) result.subject = device_label(gpu);
      fails = fails || result.status == status::fail;
      findings.push_back(std::move(result));
    }
    some_candidate_works = some_candidate_works || (gpu.candidate && !fails);
  }
  for (finding& result : findings) {
    if (!some_candidate_works || result.status != status::fail) continue;
    result.status = status::warn;
    append_item(
        result.evidence,
        "CUDA may give the application another GPU; set CUDA_DEVICE_ORDER=PCI_BUS_ID to make that certain",
        "; ");
  }
  return findings;
}

inline std::vector<finding> judge_driver_and_gpus(const snapshot& host, const requirements& needs) {
  std::vector<finding> findings;
  if (!host.devices.empty()) {
    findings = for_each_gpu(host, [](const device_snapshot& gpu) {
      const auto death = diagnose_dead_gpu(gpu);
      return death ? std::vector{*death} : std::vector<finding>();
    });
  }
  findings.insert(findings.begin(), judge_driver(host, needs));
  return findings;
}

inline std::vector<finding> judge_resources(const snapshot& host, const requirements& needs) {
  std::vector<finding> findings;
  if (needs.min_free_memory_bytes > 0) {
    findings = for_each_gpu(host, [&](const device_snapshot& gpu) {
      return std::vector{judge_free_memory(gpu, needs.min_free_memory_bytes)};
    });
  }
  if (needs.min_gpus > 0 || !needs.devices.empty()) findings.push_back(judge_gpu_count(host, needs));
  if (findings.empty()) {
    findings.push_back(verdict(status::skipped, "no number of GPUs or amount of memory was required"));
  }
  return findings;
}

inline std::vector<finding> run_built_in(const std::string& check, const snapshot& host,
                                         const requirements& needs) {
  const auto per_gpu = [&host](finding (*rule)(const device_snapshot&)) {
    return for_each_gpu(host, [rule](const device_snapshot& gpu) { return std::vector{rule(gpu)}; });
  };
  if (check == "arch") {
    return for_each_gpu(host, [&](const device_snapshot& gpu) { return judge_arch(host, gpu, needs); });
  }
  if (check == "build") return judge_build(host, needs);
  if (check == "cudnn") {
    std::vector<finding> findings = judge_cudnn(host, needs);
    if (host.libtorch) findings.push_back(about("libtorch", judge_libtorch(*host.libtorch, needs.cudnn)));
    return findings;
  }
  if (host.files_only) return {verdict(status::skipped, "only files were judged")};
  if (check == "driver") return judge_driver_and_gpus(host, needs);
  if (check == "benchmark_mode") return {judge_benchmark_mode(host.benchmark_mode, needs)};
  if (check == "thermal") return per_gpu(judge_thermal);
  if (check == "power") return per_gpu(judge_power);
  if (check == "memory_health") return per_gpu(judge_memory_health);
  if (check == "pcie") return per_gpu(judge_pcie);
  if (check == "environment") return judge_environment(host);
  return judge_resources(host, needs);
}

inline finding thrown_verdict(const char* thrower, const std::string& reason) {
  return verdict(status::fail, cat(thrower, " threw an exception"), reason,
                 "fix the cause that the exception names");
}

GPUGUARD_DETAIL_RAISES inline finding run_custom(const custom_check& check, const snapshot& host) {
  finding result;
  std::string reason;
  if (run_contained([&] { result = check.judge(host); }, reason)) return result;
  return thrown_verdict("the check", reason);
}

/// Collects findings under their check ids, with the operator's switches applied.
class report_builder {
 public:
  report_builder(const snapshot& host, bool strict) : strict_(strict), result_(report_on(host)) {}

  [[nodiscard]] const operator_switches& switches() const { return switches_; }

  /// Whether the operator lets `check` run. If not, the report says so.
  bool admit(const std::string& check) {
    if (switches_.skips(check)) add(check, {turned_off(check)});
    return !switches_.skips(check);
  }

  void add(const std::string& check, std::vector<finding> findings) {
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

GPUGUARD_DETAIL_RAISES inline report judge_checks(const snapshot& host, const requirements& needs,
                                                  const std::vector<std::string>& checks) {
  report_builder builder(host, needs.strict);
  for (const std::string& check : checks) {
    if (builder.admit(check)) builder.add(check, run_built_in(check, host, needs));
  }
  std::vector<std::string> known = built_in_checks();
  // A single assertion does not know the application's own ids, so it reports only slips of the built-in
  // ones.
  const bool only_near_misses = checks != known;
  known.insert(known.end(), {ranks_check, rank_error_check});
  for (const custom_check& check : needs.custom_checks) {
    if (!holds(known, check.id)) known.push_back(check.id);
    if (builder.admit(check.id)) builder.add(check.id, {run_custom(check, host)});
  }
  builder.add("environment", builder.switches().misspelt_ids(known, only_near_misses));
  return builder.finish();
}

}  // namespace detail

/// Judges a snapshot, of this machine or another. Besides its arguments it reads only the GPUGUARD_ switches.
[[nodiscard]] GPUGUARD_DETAIL_RAISES inline report judge(const snapshot& host,
                                                         const requirements& needs = {}) {
  return detail::judge_checks(host, needs, detail::built_in_checks());
}

}}  // namespace gpuguard::v1
