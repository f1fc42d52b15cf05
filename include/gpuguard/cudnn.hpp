// The tuner for cuDNN's convolutions and for cudnn-frontend graphs. Link cuDNN.

#include <cudnn.h>

#include <gpuguard/gpuguard.hpp>

#ifndef GPUGUARD_DETAIL_CUDNN_HPP
#define GPUGUARD_DETAIL_CUDNN_HPP

#include <cstddef>
#include <cstdint>
#include <vector>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// A convolution as the forward pass sees it. The backward passes take the same four.
struct convolution_descriptors {
  cudnnTensorDescriptor_t input = nullptr;
  cudnnFilterDescriptor_t filter = nullptr;
  cudnnConvolutionDescriptor_t convolution = nullptr;
  cudnnTensorDescriptor_t output = nullptr;
};

/// The algorithm to pass to cuDNN, with the descriptors as they were when it was tuned, and the workspace
/// that it needs.
template <class Algorithm>
struct convolution_plan {
  Algorithm algorithm{};
  std::size_t workspace_bytes = 0;
  plan_origin origin = plan_origin::heuristic;
};

/// Each picks the algorithm for one pass, on the handle's stream, and touches none of the application's
/// memory or descriptors. They throw `error` if cuDNN rejects the descriptors or has no algorithm within the
/// tuner's limits.
GPUGUARD_DETAIL_THROWS inline convolution_plan<cudnnConvolutionFwdAlgo_t> tune_forward(
    tuner& tuning, cudnnHandle_t handle, const convolution_descriptors& descriptors,
    source_location where = source_location::current());
GPUGUARD_DETAIL_THROWS inline convolution_plan<cudnnConvolutionBwdDataAlgo_t> tune_backward_data(
    tuner& tuning, cudnnHandle_t handle, const convolution_descriptors& descriptors,
    source_location where = source_location::current());
GPUGUARD_DETAIL_THROWS inline convolution_plan<cudnnConvolutionBwdFilterAlgo_t> tune_backward_filter(
    tuner& tuning, cudnnHandle_t handle, const convolution_descriptors& descriptors,
    source_location where = source_location::current());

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

/// Picks and builds a plan for a `cudnn_frontend::graph::Graph` on which `create_execution_plans` has been
/// called. `tensors` is its variant pack. Plans are timed on copies of `outputs`, which must list all that
/// the graph writes. An empty `key.shape` is filled in from the graph. Throws `error` if no plan can be built
/// within the tuner's limits, or none runs.
// It is a template, so that cudnn_frontend.h is the application's to include.
template <class Graph, class Tensors>
GPUGUARD_DETAIL_THROWS graph_plan tune_graph(tuner& tuning, cudnnHandle_t handle, tuning_key key,
                                             Graph& graph, const Tensors& tensors,
                                             const std::vector<graph_output>& outputs,
                                             source_location where = source_location::current());

GPUGUARD_DETAIL_END_INTERFACE

// They call cuDNN, so they stay in the header in compiled mode too.
#include <gpuguard/detail/tuning/cudnn_convolutions.hpp>
#include <gpuguard/detail/tuning/cudnn_graphs.hpp>

#endif  // GPUGUARD_DETAIL_CUDNN_HPP
