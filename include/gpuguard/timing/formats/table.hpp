#pragma once

#include <string>

#include <gpuguard/timing/timing_report.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// A tree for the terminal. "-" was not measured, and "~" is estimated from samples.
[[nodiscard]] GPUGUARD_DETAIL_API std::string to_text(const timing_report& report);

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/timing_formats/table_impl.hpp>
#endif
