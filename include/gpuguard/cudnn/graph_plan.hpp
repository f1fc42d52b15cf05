#pragma once

#include <cstddef>
#include <cstdint>

#include <gpuguard/tuning/candidate.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// A plan that has been built. Run it with `graph.execute_plan_at_index(handle, tensors, workspace, index)`.
struct graph_plan {
  std::int64_t index = 0;
  std::size_t workspace_bytes = 0;
  plan_origin origin = plan_origin::heuristic;
};

/// Device memory that a graph writes, from its first byte to its last. Several tensors may lie in it.
struct graph_output {
  void* memory = nullptr;
  std::size_t bytes = 0;
};

GPUGUARD_DETAIL_END_INTERFACE
