#pragma once

#include <gpuguard/core/error.hpp>
#include <gpuguard/preflight/report.hpp>
#include <gpuguard/preflight/requirements.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Judges a snapshot, of this machine or another. Besides its arguments it reads only the GPUGUARD_ switches.
[[nodiscard]] GPUGUARD_DETAIL_API report judge(const snapshot& host, const requirements& needs = {});

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/preflight/judge_impl.hpp>
#endif
