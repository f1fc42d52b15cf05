#pragma once

#include <string>

#include <gpuguard/timing/timing_report.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// One row a scope, parents first. What was not measured is an empty cell. Calls that found no room in the
/// tree are a row of kind "dropped", and the time that a GPU was throttled is one of kind "throttled".
[[nodiscard]] GPUGUARD_DETAIL_API std::string to_csv(const timing_report& report);

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/timing_formats/csv_impl.hpp>
#endif
