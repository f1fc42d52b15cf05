#pragma once

#include <string>

#include <gpuguard/detail/errors/call_site.hpp>
#include <gpuguard/timing/timing_format.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_API void write_timings(const std::string& path, timing_format format, call_site where);

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/timing_formats/save_timings_impl.hpp>
#endif
