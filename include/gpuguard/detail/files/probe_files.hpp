#pragma once

#include <gpuguard/detail/errors/call_site.hpp>
#include <gpuguard/files/file_selection.hpp>
#include <gpuguard/preflight/requirements.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_API snapshot probe_files(const file_selection& files, const requirements& needs,
                                         call_site where);

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/files/probe_files_impl.hpp>
#endif
