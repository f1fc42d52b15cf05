#pragma once

#include <functional>
#include <utility>

#include <gpuguard/core/benchmark_mode.hpp>
#include <gpuguard/detail/process/benchmark_switches.hpp>
#include <gpuguard/detail/process/libtorch.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE void declare_benchmark_mode(std::function<algorithm_choice()> source) {
  detail::shared<detail::declared_algorithm_choice>().set(std::move(source));
}

GPUGUARD_DETAIL_INLINE void declare_benchmark_mode(algorithm_choice choice) {
  declare_benchmark_mode([choice] { return choice; });
}

GPUGUARD_DETAIL_INLINE bool set_benchmark_mode(bool enabled) {
  auto& tuners = detail::shared<detail::tuner_switch>();
  tuners.enabled = enabled;
  return detail::libtorch_switches().set_benchmark(enabled) || tuners.alive > 0;
}

GPUGUARD_DETAIL_END_INTERFACE
