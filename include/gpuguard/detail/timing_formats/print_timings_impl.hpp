#pragma once

#include <cstdio>
#include <vector>

#include <gpuguard/detail/timing_formats/delivery.hpp>
#include <gpuguard/timing/print_timings.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_LINKED {

GPUGUARD_DETAIL_INLINE void print_timings(std::FILE* stream) {
  detail::deliver(
      timings(),
      detail::requested_reports().value_or(std::vector<detail::report_request>{{timing_format::table, {}}}),
      stream);
}

}}  // namespace gpuguard::GPUGUARD_DETAIL_LINKED
