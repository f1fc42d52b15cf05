#pragma once

#include <string>

#include <gpuguard/files.hpp>

namespace io {

/// `take_snapshot_of`, for paths that may also be wheels, folders of wheels and Python interpreters. Throws
/// `input_error`.
gpuguard::snapshot take_snapshot_with_python(gpuguard::file_selection files,
                                             const gpuguard::requirements& needs);

}  // namespace io
