#pragma once

#include <string>

#include <gpuguard/preflight/report.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// The form that `gpuguard-doctor --json` prints.
[[nodiscard]] GPUGUARD_DETAIL_API std::string to_json(const report& result);

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/preflight/report_json_impl.hpp>
#endif
