#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <vector>

#include <gpuguard/detail/driver/scratch_memory.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct search_workspace {
  void* memory = nullptr;
  std::size_t bytes = 0;
  bool meets_all = false;
};

/// Room for the most demanding of `plans` that the device can serve.
template <class Plan>
search_workspace take_workspace(scratch_memory& scratch, const std::vector<Plan>& plans) {
  std::vector<std::size_t> needs;
  needs.reserve(plans.size());
  for (const Plan& plan : plans) needs.push_back(plan.workspace_bytes);
  std::sort(needs.begin(), needs.end(), std::greater<>());
  for (const std::size_t bytes : needs) {
    if (void* memory = scratch.take(bytes)) return {memory, bytes, bytes == needs.front()};
  }
  return {};
}

GPUGUARD_DETAIL_END_INTERNAL
