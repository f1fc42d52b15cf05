#pragma once

#include <cstdio>
#include <vector>

#include <gpuguard/detail/timing_formats/delivery.hpp>
#include <gpuguard/timing/print_timings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE void print_timings(std::FILE* stream) {
  std::vector<detail::report_request> requests = detail::desk().requests();
  if (!detail::are_reports_requested()) requests.push_back({timing_format::table, {}});
  detail::write_and_flush(detail::desk().deliver(timings(), requests), stream);
}

GPUGUARD_DETAIL_END_INTERFACE
