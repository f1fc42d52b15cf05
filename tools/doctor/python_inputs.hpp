#pragma once

#include <string>

#include <gpuguard/files.hpp>

namespace doctor {

/// By its name: python, python3.12, pypy3.
bool is_interpreter(const std::string& path);

/// `take_snapshot_of`, for paths that may also be wheels, folders of wheels and Python interpreters. Throws
/// `input_error`.
gpuguard::snapshot take_snapshot_with_python(gpuguard::file_selection files,
                                             const gpuguard::requirements& needs);

}  // namespace doctor
