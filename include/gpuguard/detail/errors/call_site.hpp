#pragma once

#include <cstdio>
#include <cstdlib>

#include <gpuguard/core/error.hpp>

#ifdef __cpp_exceptions
#define GPUGUARD_DETAIL_ON_FAILURE ::gpuguard::detail::compile_that_file_with_exceptions
#else
#define GPUGUARD_DETAIL_ON_FAILURE ::gpuguard::detail::print_and_exit
#endif

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

/// Does nothing. An implementation that cannot throw lacks it, so a file that expects exceptions of one fails
/// to link.
GPUGUARD_DETAIL_API void compile_that_file_with_exceptions(const char* message);

[[noreturn]] inline void print_and_exit(const char* message) {
  std::fprintf(stderr, "%s\n", message);
  std::exit(EXIT_FAILURE);
}

/// Where the application called, and what its file wants done about a failure. Nothing can be raised without
/// one, so one implementation serves files with and without exceptions.
struct call_site {
  explicit call_site(source_location place = {},
                     void (*handler)(const char*) = GPUGUARD_DETAIL_ON_FAILURE) noexcept
      : where(place), before_throwing(handler) {}

  source_location where;
  void (*before_throwing)(const char* message);
};

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/errors/call_site_impl.hpp>
#endif
