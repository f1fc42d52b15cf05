#pragma once

#include <vector>

#include <gpuguard/detail/facts/cuda_variables.hpp>
#include <gpuguard/detail/rules/describe.hpp>
#include <gpuguard/detail/rules/verdict.hpp>
#include <gpuguard/preflight/requirements.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Debugging switches that were left on, and variables that CUDA will silently ignore.
[[nodiscard]] __attribute__((cold)) inline std::vector<finding> judge_environment(const snapshot& host,
                                                                                  const requirements&) {
  if (!host.environment) return {verdict(status::unknown, "the environment was not read")};
  std::vector<finding> findings;
  for (const auto& [name, value] : *host.environment) {
    const std::string intended = intended_cuda_variable(name);
    const std::string evidence = cat(name, "=", value);
    const auto warn = [&](const std::string& summary, const std::string& fix) {
      findings.push_back(verdict(status::warn, summary, evidence, fix));
    };
    if (name == "CUDA_LAUNCH_BLOCKING" && variable_is_on(host, name)) {
      warn("CUDA_LAUNCH_BLOCKING makes every launch wait for its kernel", "unset " + name);
    } else if (name == jit_variable(host, "FORCE") && variable_is_on(host, name)) {
      warn(name + " makes the driver ignore native code and JIT-compile everything", "unset " + name);
    } else if (!intended.empty() && intended != name && variable(host, intended) != value) {
      warn(cat(name, " looks like a misspelt ", intended, ", and CUDA ignores it"),
           "rename it to " + intended);
    }
  }
  if (findings.empty()) {
    findings.push_back(verdict(status::pass, "no CUDA variable is misspelt or slows the run"));
  }
  return findings;
}

GPUGUARD_DETAIL_END_INTERNAL
