#pragma once

#include <string>

#include <gpuguard/timing/timing_report.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// What was not measured is `null`.
[[nodiscard]] GPUGUARD_DETAIL_API std::string to_json(const timing_report& report);

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/timing_formats/json_impl.hpp>
#endif
