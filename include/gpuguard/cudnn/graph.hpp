#pragma once

// A template, so that cudnn_frontend.h is the application's to include.

#include <cudnn.h>

#include <utility>
#include <vector>

#include <gpuguard/cudnn/graph_plan.hpp>
#include <gpuguard/detail/cudnn/graph_problem.hpp>
#include <gpuguard/tuning/tuner.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Picks and builds a plan for a `cudnn_frontend::graph::Graph` on which `create_execution_plans` has been
/// called. `tensors` is its variant pack. Plans are timed on copies of `outputs`, which must list all that
/// the graph writes. An empty `key.shape` is filled in from the graph. Throws `error` if no plan can be built
/// within the tuner's limits, or none runs.
template <class Graph, class Tensors>
GPUGUARD_DETAIL_THROWS graph_plan tune_graph(tuner& tuning, cudnnHandle_t handle, tuning_key key,
                                             Graph& graph, const Tensors& tensors,
                                             const std::vector<graph_output>& outputs,
                                             source_location where = source_location::current()) {
  return detail::plan_graph(solver_of(tuning), handle, std::move(key), graph, tensors, outputs,
                            detail::call_site(where));
}

GPUGUARD_DETAIL_END_INTERFACE
