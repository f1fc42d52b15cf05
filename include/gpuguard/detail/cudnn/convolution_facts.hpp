#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>

#include <gpuguard/cudnn/descriptors.hpp>
#include <gpuguard/detail/cudnn/handle.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

using extents = std::array<int, CUDNN_DIM_MAX>;

inline std::string extents_text(const extents& values, int count) {
  std::string text;
  for (int i = 0; i < std::min<int>(count, CUDNN_DIM_MAX); ++i)
    append_item(text, cat(values[static_cast<std::size_t>(i)]), "x");
  return text;
}

inline std::string type_text(cudnnDataType_t type) {
  if (type == CUDNN_DATA_FLOAT) return "f32";
  if (type == CUDNN_DATA_DOUBLE) return "f64";
  if (type == CUDNN_DATA_HALF) return "f16";
  return type == CUDNN_DATA_BFLOAT16 ? "bf16" : cat("type", static_cast<int>(type));
}

inline std::string tensor_text(cudnnTensorDescriptor_t tensor, call_site where) {
  cudnnDataType_t type{};
  int rank = 0;
  extents sizes{};
  extents strides{};
  GPUGUARD_DETAIL_CUDNN(where, cudnnGetTensorNdDescriptor, tensor, CUDNN_DIM_MAX, &type, &rank, sizes.data(),
                        strides.data());
  return cat(type_text(type), " ", extents_text(sizes, rank), " by ", extents_text(strides, rank));
}

/// All that a convolution's speed depends on.
struct convolution_facts {
  convolution_facts(const convolution_descriptors& problem, call_site where) {
    if (problem.input == nullptr || problem.filter == nullptr || problem.convolution == nullptr ||
        problem.output == nullptr) {
      reject("tuning a convolution needs all four descriptors, and one is null", where);
    }
    shape = cat(tensor_text(problem.input, where), " to ", tensor_text(problem.output, where));
    cudnnTensorFormat_t layout{};
    int rank = 0;
    extents sizes{};
    GPUGUARD_DETAIL_CUDNN(where, cudnnGetFilterNdDescriptor, problem.filter, CUDNN_DIM_MAX, &type, &layout,
                          &rank, sizes.data());
    layer = cat(type_text(type), " ", extents_text(sizes, rank), " layout ", static_cast<int>(layout), " ",
                operation_text(problem.convolution, where));
  }

  cudnnDataType_t type{};
  cudnnMathType_t math{};
  /// What stays the same when the input's size changes.
  std::string layer;
  std::string shape;

 private:
  std::string operation_text(cudnnConvolutionDescriptor_t convolution, call_site where) {
    int rank = 0;
    int groups = 0;
    extents padding{};
    extents strides{};
    extents dilation{};
    cudnnConvolutionMode_t mode{};
    cudnnDataType_t sum{};
    // It refuses a request for more dimensions than a convolution can have.
    GPUGUARD_DETAIL_CUDNN(where, cudnnGetConvolutionNdDescriptor, convolution, CUDNN_DIM_MAX - 2, &rank,
                          padding.data(), strides.data(), dilation.data(), &mode, &sum);
    GPUGUARD_DETAIL_CUDNN(where, cudnnGetConvolutionGroupCount, convolution, &groups);
    GPUGUARD_DETAIL_CUDNN(where, cudnnGetConvolutionMathType, convolution, &math);
    return cat("pad ", extents_text(padding, rank), " stride ", extents_text(strides, rank), " dilation ",
               extents_text(dilation, rank), " groups ", groups, " mode ", static_cast<int>(mode), " sum ",
               type_text(sum), " math ", static_cast<int>(math));
  }
};

GPUGUARD_DETAIL_END_INTERNAL
