#pragma once

#include <string>

#include <gpuguard/detail/config.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_LINKED {

/// `path`, unless a recording would replace another kind of file there.
std::string name_for_recording(const std::string& path);

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/explain/recording_name_impl.hpp>
#endif
