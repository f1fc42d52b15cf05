#pragma once

#include <gpuguard/detail/timing/timing_switches.hpp>
#include <gpuguard/timing/switches.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE void set_timing_enabled(bool enabled) noexcept {
  detail::shared<detail::timing_switches>().enabled = enabled;
}

GPUGUARD_DETAIL_INLINE bool timing_enabled() noexcept {
  return detail::shared<detail::timing_switches>().enabled.load(std::memory_order_relaxed);
}

GPUGUARD_DETAIL_INLINE void set_sample_every(unsigned passes) noexcept {
  detail::shared<detail::timing_switches>().sample_every = passes;
}

GPUGUARD_DETAIL_INLINE void set_tracing(bool enabled) noexcept {
  detail::shared<detail::timing_switches>().tracing = enabled;
  if (enabled) detail::shared<detail::timing_switches>().has_traced = true;
}

GPUGUARD_DETAIL_END_INTERFACE
