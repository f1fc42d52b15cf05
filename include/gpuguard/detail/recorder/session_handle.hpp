#pragma once

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

/// What a `recorder` sees of its session.
struct session_handle {};

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
