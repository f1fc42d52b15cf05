#pragma once

#include <string>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

/// `path`, unless a recording would replace another kind of file there.
GPUGUARD_DETAIL_API std::string name_for_recording(const std::string& path);

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/explain/recording_name_impl.hpp>
#endif
