#pragma once

#include <gpuguard/detail/preflight/kernel_check.hpp>
#include <gpuguard/preflight/preflight_error.hpp>
#include <gpuguard/preflight/run.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Asks the driver to load one kernel on the current device, and throws `preflight_error` if it cannot.
/// Unlike the other assertions it creates the context, and performs the JIT compile if one is needed.
template <class Kernel>
GPUGUARD_DETAIL_THROWS GPUGUARD_DETAIL_PER_MODULE void assert_kernel(
    Kernel* kernel, source_location where = source_location::current(),
    detail::calling_file caller = GPUGUARD_DETAIL_THIS_FILE) {
  detail::check_kernel(reinterpret_cast<const void*>(kernel), detail::load_kernel, where, caller);
}

GPUGUARD_DETAIL_END_INTERFACE
