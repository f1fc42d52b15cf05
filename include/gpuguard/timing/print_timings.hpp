#pragma once

#include <cstdio>
#include <string>

#include <gpuguard/detail/timing_formats/save_timings.hpp>
#include <gpuguard/timing/formats/csv.hpp>
#include <gpuguard/timing/formats/json.hpp>
#include <gpuguard/timing/formats/table.hpp>
#include <gpuguard/timing/switches.hpp>
#include <gpuguard/timing/timings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Waits for the scopes that have ended, then prints the table, or what GPUGUARD_REPORT asks for in its
/// place.
GPUGUARD_DETAIL_API void print_timings(std::FILE* stream = stdout);

/// Waits like `print_timings`. `{rank}`, `{host}` and `{pid}` in the path are filled in.
/// Throws `error` if the file cannot be written; an existing file is then left as it was.
GPUGUARD_DETAIL_THROWS inline void save_timings(const std::string& path, timing_format format) {
  detail::write_timings(path, format, detail::call_site());
}

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/timing_formats/print_timings_impl.hpp>
#endif
