// A mean step by stack, as a tree of bounded size.

#pragma once

#include <chrono>
#include <string>
#include <vector>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/explain/step_facts.hpp>

namespace reporting {

/// The times include those of the frames within it.
struct flame {
  std::string name;
  /// "own", "library", "module", "backward" or "operation".
  const char* style;
  int depth = 0;
  std::chrono::nanoseconds gpu_time{0};
  std::chrono::nanoseconds idle{0};
};

/// Each is followed by those within it, largest first. It is empty without stacks.
std::vector<flame> flame_graph(const gpuguard::detail::step_facts& facts);

}  // namespace reporting
