#pragma once

#include <vector>

namespace command {

/// Those of them that live, and all below them.
std::vector<int> with_descendants(const std::vector<int>& roots);

/// A forked worker has only its parent's, which it cannot use.
bool has_own_cuda_context(int id);

/// Sends SIGTERM to these processes and all below them, and after five seconds SIGKILL to those that are
/// left.
void end_with_descendants(const std::vector<int>& roots);

}  // namespace command
