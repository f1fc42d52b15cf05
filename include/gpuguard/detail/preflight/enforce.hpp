#pragma once

#include <utility>

#include <gpuguard/detail/errors/raise.hpp>
#include <gpuguard/preflight/preflight_error.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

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
