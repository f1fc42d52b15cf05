#pragma once

#include <string>

#include <gpuguard/tuning/tuning_report.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// What tuning gained on each problem, and what it cost.
[[nodiscard]] GPUGUARD_DETAIL_API std::string to_text(const tuning_report& report);

[[nodiscard]] GPUGUARD_DETAIL_API std::string to_json(const tuning_report& report);

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/tuning/report_formats_impl.hpp>
#endif
