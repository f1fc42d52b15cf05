#pragma once

#include <cudnn.h>

#include <gpuguard/core/check.hpp>
#include <gpuguard/core/stream_ref.hpp>
#include <gpuguard/tuning/candidate.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// A convolution as the forward pass sees it. The backward passes take the same four.
struct convolution_descriptors {
  cudnnTensorDescriptor_t input = nullptr;
  cudnnFilterDescriptor_t filter = nullptr;
  cudnnConvolutionDescriptor_t convolution = nullptr;
  cudnnTensorDescriptor_t output = nullptr;
};

GPUGUARD_DETAIL_END_INTERFACE
