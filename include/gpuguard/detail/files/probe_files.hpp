#pragma once

#include <gpuguard/detail/errors/call_site.hpp>
#include <gpuguard/files/file_selection.hpp>
#include <gpuguard/preflight/requirements.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_LINKED {

snapshot probe_files(const file_selection& files, const requirements& needs, call_site where);

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/files/probe_files_impl.hpp>
#endif
