#pragma once

#include <gpuguard/detail/preflight/probe_host.hpp>
#include <gpuguard/preflight/run.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE snapshot take_snapshot(const requirements& needs, detail::calling_file caller) {
  return detail::probe_host(detail::input_for({}, needs), needs, caller, true);
}

GPUGUARD_DETAIL_INLINE report run_preflight(const requirements& needs, detail::calling_file caller) {
  return detail::run_checks({}, needs, caller);
}

GPUGUARD_DETAIL_END_INTERFACE
