#pragma once

#include <cstddef>

#include <gpuguard/tuning/candidate.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_RELEASE {

/// The algorithm to pass to cuDNN, with the descriptors as they were when it was tuned, and the workspace
/// that it needs.
template <class Algorithm>
struct convolution_plan {
  Algorithm algorithm{};
  std::size_t workspace_bytes = 0;
  plan_origin origin = plan_origin::heuristic;
};

}}  // namespace gpuguard::GPUGUARD_DETAIL_RELEASE
