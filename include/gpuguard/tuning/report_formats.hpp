#pragma once

#include <string>

#include <gpuguard/tuning/tuning_report.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_LINKED {

/// What tuning gained on each problem, and what it cost.
[[nodiscard]] std::string to_text(const tuning_report& report);

[[nodiscard]] std::string to_json(const tuning_report& report);

}}  // namespace gpuguard::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/tuning/report_formats_impl.hpp>
#endif
