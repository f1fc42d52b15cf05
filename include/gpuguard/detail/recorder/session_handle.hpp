#pragma once

#include <gpuguard/detail/config.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_RELEASE {

/// What a `recorder` sees of its session.
struct session_handle {};

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_RELEASE
