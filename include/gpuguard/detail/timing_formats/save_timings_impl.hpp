#pragma once

#include <string>

#include <gpuguard/detail/system/save_text.hpp>
#include <gpuguard/detail/timing_formats/delivery.hpp>
#include <gpuguard/detail/timing_formats/save_timings.hpp>
#include <gpuguard/timing/timings.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_INLINE void write_timings(const std::string& path, timing_format format, call_site where) {
  save_text(expand_placeholders(path), render(timings(), format), where);
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
