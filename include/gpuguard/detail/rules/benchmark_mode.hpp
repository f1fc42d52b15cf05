#pragma once

#include <gpuguard/detail/rules/verdict.hpp>
#include <gpuguard/detail/text/text.hpp>
#include <gpuguard/preflight/requirements.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline const char* how_to_switch_on(const std::string& source) {
  if (source == "tuner") return "call gpuguard::set_benchmark_mode(true) before the first convolution";
  if (source == "libtorch") {
    return "before the first convolution, call gpuguard::set_benchmark_mode(true) or set "
           "torch.backends.cudnn.benchmark = True";
  }
  return "pick convolution algorithms by timing them (gpuguard::tuner or cudnnFindConvolution*Algorithm) "
         "rather than by heuristic";
}

/// Timing the algorithms pays when shapes repeat, and costs when they keep changing.
[[nodiscard]] __attribute__((cold)) inline finding judge_mode(const benchmark_mode_snapshot& mode,
                                                              const requirements& needs) {
  const bool required = needs.benchmark_mode == usage::required;
  if (needs.benchmark_mode == usage::unused) {
    return verdict(status::skipped, "the application does not use benchmark mode");
  }
  if (!mode.observable) {
    return verdict(status::skipped, "benchmark mode can only be seen from inside the application");
  }
  if (!mode.enabled) {
    const char* declare = "say how convolution algorithms are picked with gpuguard::declare_benchmark_mode()";
    if (!mode.source.empty()) {
      return verdict(required ? status::fail : status::unknown,
                     cat(mode.source, "'s benchmark flag could not be read"), {}, declare);
    }
    if (!required) return verdict(status::skipped, "nothing in this process has a benchmark mode");
    return verdict(status::fail, "benchmark mode is required, but has no known source",
                   "cuDNN has no such switch; libtorch is not loaded, no tuner is alive, and the application "
                   "has declared nothing",
                   cat("make a gpuguard::tuner before the check, or ", declare));
  }

  const std::string evidence = "source: " + (mode.source.empty() ? "not named" : mode.source);
  if (*mode.enabled) {
    if (needs.fixed_shapes) return verdict(status::pass, "benchmark mode is on", evidence);
    return verdict(status::warn, "benchmark mode is on while shapes vary, so every new shape is timed again",
                   evidence, "pad or bucket the inputs to a few shapes, or switch benchmark mode off");
  }
  const char* switch_on = how_to_switch_on(mode.source);
  if (mode.deterministic) {
    return verdict(required ? status::warn : status::pass, "benchmark mode is off for deterministic results",
                   evidence, required ? "drop the requirement, or deterministic mode" : "");
  }
  if (required) return verdict(status::fail, "benchmark mode is required, but is off", evidence, switch_on);
  if (!needs.fixed_shapes) {
    return verdict(status::pass, "benchmark mode is off, which suits varying shapes", evidence);
  }
  return verdict(
      status::warn, "benchmark mode is off, so convolutions may use slower algorithms", evidence,
      cat(switch_on, "; if shapes vary, set requirements::fixed_shapes = false (--dynamic-shapes)"));
}

[[nodiscard]] inline std::vector<finding> judge_benchmark_mode(const snapshot& host,
                                                               const requirements& needs) {
  return {judge_mode(host.benchmark_mode, needs)};
}

GPUGUARD_DETAIL_END_INTERNAL
