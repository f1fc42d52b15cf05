#pragma once

#include <gpuguard/cudnn.hpp>

#include "released/interface/checks.hpp"

namespace released {

static_assert(has_fields(field<cudnnTensorDescriptor_t>(&convolution_descriptors::input),
                         field<cudnnFilterDescriptor_t>(&convolution_descriptors::filter),
                         field<cudnnConvolutionDescriptor_t>(&convolution_descriptors::convolution),
                         field<cudnnTensorDescriptor_t>(&convolution_descriptors::output)));
constexpr convolution_descriptors unset;
static_assert(unset.input == nullptr && unset.filter == nullptr && unset.convolution == nullptr &&
              unset.output == nullptr);

using forward_plan = convolution_plan<cudnnConvolutionFwdAlgo_t>;
using data_plan = convolution_plan<cudnnConvolutionBwdDataAlgo_t>;
using filter_plan = convolution_plan<cudnnConvolutionBwdFilterAlgo_t>;
static_assert(has_fields(field<cudnnConvolutionFwdAlgo_t>(&forward_plan::algorithm),
                         field<size_t>(&forward_plan::workspace_bytes),
                         field<plan_origin>(&forward_plan::origin)));
static_assert(forward_plan().algorithm == 0 && forward_plan().workspace_bytes == 0 &&
              forward_plan().origin == plan_origin::heuristic);

template <class Plan>
using tune = Plan(tuner&, cudnnHandle_t, const convolution_descriptors&, source_location);
static_assert(is<tune<forward_plan>>(&tune_forward));
static_assert(is<tune<data_plan>>(&tune_backward_data));
static_assert(is<tune<filter_plan>>(&tune_backward_filter));
YIELDS(forward_plan, tune_forward(a<tuner>(), nullptr, {}));
YIELDS(data_plan, tune_backward_data(a<tuner>(), nullptr, {}));
YIELDS(filter_plan, tune_backward_filter(a<tuner>(), nullptr, {}));

static_assert(has_fields(field<int64_t>(&graph_plan::index), field<size_t>(&graph_plan::workspace_bytes),
                         field<plan_origin>(&graph_plan::origin)));
static_assert(graph_plan().index == 0 && graph_plan().workspace_bytes == 0 &&
              graph_plan().origin == plan_origin::heuristic);
static_assert(has_fields(field<void*>(&graph_output::memory), field<size_t>(&graph_output::bytes)));
static_assert(graph_output().memory == nullptr && graph_output().bytes == 0);

// Unevaluated, so that the body is not compiled and needs no cudnn-frontend.
struct some_graph {};
using tensors = std::map<int64_t, void*>;
YIELDS(bool, is<graph_plan(tuner&, cudnnHandle_t, tuning_key, some_graph&, const tensors&,
                           const vector<graph_output>&, source_location)>(&tune_graph));
YIELDS(graph_plan, tune_graph(a<tuner>(), nullptr, {}, a<some_graph>(), a<tensors>(), {}));

}  // namespace released
