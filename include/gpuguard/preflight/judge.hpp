#pragma once

#include <gpuguard/core/error.hpp>
#include <gpuguard/preflight/report.hpp>
#include <gpuguard/preflight/requirements.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_LINKED {

/// Judges a snapshot, of this machine or another. Besides its arguments it reads only the GPUGUARD_ switches.
[[nodiscard]] report judge(const snapshot& host, const requirements& needs = {});

}}  // namespace gpuguard::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/preflight/judge_impl.hpp>
#endif
