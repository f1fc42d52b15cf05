#pragma once

#include <string>
#include <string_view>

#include <gpuguard/detail/errors/call_site.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

/// Replaces a file in one step. Throws `error` if it cannot, and leaves the old one whole.
GPUGUARD_DETAIL_API void save_text(const std::string& path, std::string_view content, call_site where);

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/system/save_text_impl.hpp>
#endif
