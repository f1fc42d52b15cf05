#pragma once

#include <string>

#include <gpuguard/snapshot.hpp>

#include "common/input.hpp"

namespace io {

/// Takes UTF-8, with or without a byte-order mark, and UTF-16. Throws `input_error`, naming the key at fault.
gpuguard::snapshot parse_snapshot(std::string text);

/// Reads a file or a pipe; "-" is standard input. Throws `input_error`.
gpuguard::snapshot load_snapshot(const std::string& path);

/// Throws `input_error` if saving to `path` would destroy a file that is not a snapshot.
void require_replaceable(const std::string& path);

/// Throws `input_error` if it is past the limits of `parse_snapshot`.
void require_replayable(const gpuguard::snapshot& host);

}  // namespace io
