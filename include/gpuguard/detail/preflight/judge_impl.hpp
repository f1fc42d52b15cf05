#pragma once

#include <gpuguard/detail/preflight/judge_checks.hpp>
#include <gpuguard/preflight/judge.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE report judge(const snapshot& host, const requirements& needs) {
  return detail::judge_checks(host, needs);
}

GPUGUARD_DETAIL_END_INTERFACE
