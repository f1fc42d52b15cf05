#pragma once

#include <gpuguard/detail/preflight/judge_checks.hpp>
#include <gpuguard/preflight/judge.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_LINKED {

GPUGUARD_DETAIL_INLINE report judge(const snapshot& host, const requirements& needs) {
  return detail::judge_checks(host, needs);
}

}}  // namespace gpuguard::GPUGUARD_DETAIL_LINKED
