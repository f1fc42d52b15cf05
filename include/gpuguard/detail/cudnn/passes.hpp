#pragma once

#include <cstddef>

#include <gpuguard/cudnn/descriptors.hpp>

// cuDNN's calls for the three passes, under the same names and argument order.

GPUGUARD_DETAIL_BEGIN_INTERNAL

struct convolution_call {
  cudnnHandle_t handle;
  convolution_descriptors of;
  void* input = nullptr;
  void* filter = nullptr;
  void* output = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
  const void* one = nullptr;
  const void* zero = nullptr;
};

/// More than any pass has algorithms, each in two math types.
inline constexpr int most_rankings = 32;

struct forward_pass {
  using algorithm = cudnnConvolutionFwdAlgo_t;
  using ranking = cudnnConvolutionFwdAlgoPerf_t;
  static constexpr const char* name = "forward";
  static constexpr int algorithms = CUDNN_CONVOLUTION_FWD_ALGO_COUNT;

  static cudnnStatus_t guess(const convolution_call& c, int* count, ranking* ranked) {
    return cudnnGetConvolutionForwardAlgorithm_v7(c.handle, c.of.input, c.of.filter, c.of.convolution,
                                                  c.of.output, most_rankings, count, ranked);
  }
  static cudnnStatus_t find(const convolution_call& c, int* count, ranking* ranked) {
    return cudnnFindConvolutionForwardAlgorithmEx(c.handle, c.of.input, c.input, c.of.filter, c.filter,
                                                  c.of.convolution, c.of.output, c.output, most_rankings,
                                                  count, ranked, c.workspace, c.workspace_bytes);
  }
  static cudnnStatus_t workspace(const convolution_call& c, algorithm chosen, std::size_t* bytes) {
    return cudnnGetConvolutionForwardWorkspaceSize(c.handle, c.of.input, c.of.filter, c.of.convolution,
                                                   c.of.output, chosen, bytes);
  }
  static cudnnStatus_t run(const convolution_call& c, algorithm chosen) {
    return cudnnConvolutionForward(c.handle, c.one, c.of.input, c.input, c.of.filter, c.filter,
                                   c.of.convolution, chosen, c.workspace, c.workspace_bytes, c.zero,
                                   c.of.output, c.output);
  }
};

struct backward_data_pass {
  using algorithm = cudnnConvolutionBwdDataAlgo_t;
  using ranking = cudnnConvolutionBwdDataAlgoPerf_t;
  static constexpr const char* name = "backward data";
  static constexpr int algorithms = CUDNN_CONVOLUTION_BWD_DATA_ALGO_COUNT;

  static cudnnStatus_t guess(const convolution_call& c, int* count, ranking* ranked) {
    return cudnnGetConvolutionBackwardDataAlgorithm_v7(c.handle, c.of.filter, c.of.output, c.of.convolution,
                                                       c.of.input, most_rankings, count, ranked);
  }
  static cudnnStatus_t find(const convolution_call& c, int* count, ranking* ranked) {
    return cudnnFindConvolutionBackwardDataAlgorithmEx(c.handle, c.of.filter, c.filter, c.of.output, c.output,
                                                       c.of.convolution, c.of.input, c.input, most_rankings,
                                                       count, ranked, c.workspace, c.workspace_bytes);
  }
  static cudnnStatus_t workspace(const convolution_call& c, algorithm chosen, std::size_t* bytes) {
    return cudnnGetConvolutionBackwardDataWorkspaceSize(c.handle, c.of.filter, c.of.output, c.of.convolution,
                                                        c.of.input, chosen, bytes);
  }
  static cudnnStatus_t run(const convolution_call& c, algorithm chosen) {
    return cudnnConvolutionBackwardData(c.handle, c.one, c.of.filter, c.filter, c.of.output, c.output,
                                        c.of.convolution, chosen, c.workspace, c.workspace_bytes, c.zero,
                                        c.of.input, c.input);
  }
};

struct backward_filter_pass {
  using algorithm = cudnnConvolutionBwdFilterAlgo_t;
  using ranking = cudnnConvolutionBwdFilterAlgoPerf_t;
  static constexpr const char* name = "backward filter";
  static constexpr int algorithms = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_COUNT;

  static cudnnStatus_t guess(const convolution_call& c, int* count, ranking* ranked) {
    return cudnnGetConvolutionBackwardFilterAlgorithm_v7(c.handle, c.of.input, c.of.output, c.of.convolution,
                                                         c.of.filter, most_rankings, count, ranked);
  }
  static cudnnStatus_t find(const convolution_call& c, int* count, ranking* ranked) {
    return cudnnFindConvolutionBackwardFilterAlgorithmEx(
        c.handle, c.of.input, c.input, c.of.output, c.output, c.of.convolution, c.of.filter, c.filter,
        most_rankings, count, ranked, c.workspace, c.workspace_bytes);
  }
  static cudnnStatus_t workspace(const convolution_call& c, algorithm chosen, std::size_t* bytes) {
    return cudnnGetConvolutionBackwardFilterWorkspaceSize(c.handle, c.of.input, c.of.output, c.of.convolution,
                                                          c.of.filter, chosen, bytes);
  }
  static cudnnStatus_t run(const convolution_call& c, algorithm chosen) {
    return cudnnConvolutionBackwardFilter(c.handle, c.one, c.of.input, c.input, c.of.output, c.output,
                                          c.of.convolution, chosen, c.workspace, c.workspace_bytes, c.zero,
                                          c.of.filter, c.filter);
  }
};

GPUGUARD_DETAIL_END_INTERNAL
