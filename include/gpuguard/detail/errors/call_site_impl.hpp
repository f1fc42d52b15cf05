#pragma once

#include <gpuguard/detail/errors/call_site.hpp>

#ifdef __cpp_exceptions

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_LINKED {

GPUGUARD_DETAIL_INLINE void compile_that_file_with_exceptions(const char*) {}

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_LINKED

#endif
