#pragma once

#include <string>
#include <string_view>

#include <gpuguard/detail/errors/call_site.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_LINKED {

/// Replaces a file in one step. Throws `error` if it cannot, and leaves the old one whole.
void save_text(const std::string& path, std::string_view content, call_site where);

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/system/save_text_impl.hpp>
#endif
