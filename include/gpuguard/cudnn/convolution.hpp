#pragma once

#include <cudnn.h>

#include <gpuguard/cudnn/convolution_plan.hpp>
#include <gpuguard/cudnn/descriptors.hpp>
#include <gpuguard/detail/cudnn/convolution_problem.hpp>
#include <gpuguard/tuning/tuner.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Each picks the algorithm for one pass, on the handle's stream, and touches none of the application's
/// memory or descriptors. They throw `error` if cuDNN rejects the descriptors or has no algorithm within the
/// tuner's limits.
GPUGUARD_DETAIL_THROWS inline convolution_plan<cudnnConvolutionFwdAlgo_t> tune_forward(
    tuner& tuning, cudnnHandle_t handle, const convolution_descriptors& descriptors,
    source_location where = source_location::current()) {
  return detail::convolution_problem<detail::forward_pass>::tune(solver_of(tuning), handle, descriptors,
                                                                 detail::call_site(where));
}

GPUGUARD_DETAIL_THROWS inline convolution_plan<cudnnConvolutionBwdDataAlgo_t> tune_backward_data(
    tuner& tuning, cudnnHandle_t handle, const convolution_descriptors& descriptors,
    source_location where = source_location::current()) {
  return detail::convolution_problem<detail::backward_data_pass>::tune(solver_of(tuning), handle, descriptors,
                                                                       detail::call_site(where));
}

GPUGUARD_DETAIL_THROWS inline convolution_plan<cudnnConvolutionBwdFilterAlgo_t> tune_backward_filter(
    tuner& tuning, cudnnHandle_t handle, const convolution_descriptors& descriptors,
    source_location where = source_location::current()) {
  return detail::convolution_problem<detail::backward_filter_pass>::tune(
      solver_of(tuning), handle, descriptors, detail::call_site(where));
}

GPUGUARD_DETAIL_END_INTERFACE
