#pragma once

#include <cstddef>

#include <gpuguard/tuning/candidate.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// The algorithm to pass to cuDNN, with the descriptors as they were when it was tuned, and the workspace
/// that it needs.
template <class Algorithm>
struct convolution_plan {
  Algorithm algorithm{};
  std::size_t workspace_bytes = 0;
  plan_origin origin = plan_origin::heuristic;
};

GPUGUARD_DETAIL_END_INTERFACE
