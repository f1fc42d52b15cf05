#pragma once

#include <gpuguard/detail/errors/call_site.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

#ifdef __cpp_exceptions
GPUGUARD_DETAIL_INLINE void compile_that_file_with_exceptions(const char*) {}
#endif

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
