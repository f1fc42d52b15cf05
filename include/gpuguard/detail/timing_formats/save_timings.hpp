#pragma once

#include <string>

#include <gpuguard/detail/errors/call_site.hpp>
#include <gpuguard/timing/timing_format.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_LINKED {

void write_timings(const std::string& path, timing_format format, call_site where);

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/timing_formats/save_timings_impl.hpp>
#endif
