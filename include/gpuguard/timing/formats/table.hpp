#pragma once

#include <string>

#include <gpuguard/timing/timing_report.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_LINKED {

/// A tree for the terminal. "-" was not measured, and "~" is estimated from samples.
[[nodiscard]] std::string to_text(const timing_report& report);

}}  // namespace gpuguard::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/timing_formats/table_impl.hpp>
#endif
