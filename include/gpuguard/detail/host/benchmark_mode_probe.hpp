#pragma once

#include <gpuguard/detail/process/benchmark_switches.hpp>
#include <gpuguard/detail/process/libtorch.hpp>
#include <gpuguard/host/snapshot.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

__attribute__((cold)) inline benchmark_mode_snapshot probe_benchmark_mode() {
  benchmark_mode_snapshot mode;
  const libtorch_switches libtorch{};
  const tuner_switch& tuners = shared<tuner_switch>();
  if (const auto declared = shared<declared_algorithm_choice>().get()) {
    const algorithm_choice choice = declared();
    mode.source = "application";
    mode.enabled = choice == algorithm_choice::timed;
    mode.deterministic = choice == algorithm_choice::deterministic;
  } else if (tuners.alive > 0 && (!tuners.enabled || libtorch.benchmark().value_or(true))) {
    // With libtorch beside a tuner, the one that is off speaks for both.
    mode.source = "tuner";
    mode.enabled = tuners.enabled;
    mode.deterministic = tuners.deterministic > 0;
  } else if (libtorch.loaded()) {
    mode.source = "libtorch";
    mode.enabled = libtorch.benchmark();
    mode.deterministic = libtorch.deterministic();
  }
  return mode;
}

GPUGUARD_DETAIL_END_INTERNAL
