#pragma once

#include <gpuguard/detail/base/terminal_text.hpp>

namespace doctor {

/// The library's own, so that a name reads the same in a message as in the report.
using gpuguard::detail::printable;

}  // namespace doctor
