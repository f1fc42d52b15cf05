#pragma once

#include <string>

#include <gpuguard/timing/timing_report.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_LINKED {

/// What was not measured is `null`.
[[nodiscard]] std::string to_json(const timing_report& report);

}}  // namespace gpuguard::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/timing_formats/json_impl.hpp>
#endif
