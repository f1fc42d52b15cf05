#pragma once

#include <cstdlib>
#include <utility>

#include <gpuguard/detail/preflight/enforce.hpp>
#include <gpuguard/detail/preflight/probe_host.hpp>
#include <gpuguard/preflight/assertions.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// A caller who asks about one thing is told when it could not be measured, too.
inline void assert_only(const check_selection& checks, requirements needs, calling_file caller) {
  needs.custom_checks.clear();
  enforce(run_checks(checks, needs, caller), status::unknown, caller.site);
}

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE report assert_ready(const requirements& needs, detail::calling_file caller) {
  return detail::enforce(run_preflight(needs, caller), status::warn, caller.site);
}

GPUGUARD_DETAIL_INLINE report ready_or_exit(const requirements& needs, detail::calling_file caller) {
  report result = run_preflight(needs, caller);
  detail::print_if_any(result, status::warn);
  if (!result.ok()) std::exit(EXIT_FAILURE);
  return result;
}

GPUGUARD_DETAIL_INLINE void assert_arch_compatible(const requirements& needs, detail::calling_file caller) {
  detail::assert_only({"driver", "arch"}, needs, caller);
}

GPUGUARD_DETAIL_INLINE void assert_cudnn_loaded(requirements needs, detail::calling_file caller) {
  needs.cudnn = usage::required;
  detail::assert_only({"cudnn"}, std::move(needs), caller);
}

GPUGUARD_DETAIL_INLINE void assert_benchmark_mode(requirements needs, detail::calling_file caller) {
  needs.benchmark_mode = usage::required;
  detail::assert_only({"benchmark_mode"}, std::move(needs), caller);
}

GPUGUARD_DETAIL_INLINE void assert_not_throttled(const requirements& needs, detail::calling_file caller) {
  detail::assert_only({"driver", "thermal", "power"}, needs, caller);
}

GPUGUARD_DETAIL_END_INTERFACE
