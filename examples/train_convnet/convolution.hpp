#pragma once

#include <random>

#include <gpuguard/cudnn.hpp>

#include "handles.hpp"

namespace convnet {

/// A convolution without bias, with its weights and the algorithms picked for its three passes.
class convolution {
 public:
  struct filter {
    int outputs;
    int side;
    int padding;
  };

  convolution(const gpu_session& gpu, shape input, filter kernel, std::mt19937& random);

  void forward(const float* input);
  /// Takes the gradient from `output()`. `input_gradient` may be null.
  void backward(const float* input, float* input_gradient);
  void update();

  [[nodiscard]] const tensor& output() const { return output_; }

 private:
  void initialise_weights(std::mt19937& random);
  void tune_algorithms(gpuguard::tuner& tuner);

  gpu_session gpu_;
  owned<cudnnTensorDescriptor_t> input_layout_;
  tensor weights_;
  tensor output_;
  owned<float*> velocity_ = device_floats(weights_.size.count());
  owned<cudnnFilterDescriptor_t> filter_ =
      make_owned(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  owned<cudnnConvolutionDescriptor_t> operation_ =
      make_owned(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
  gpuguard::convolution_plan<cudnnConvolutionFwdAlgo_t> forward_plan_;
  gpuguard::convolution_plan<cudnnConvolutionBwdDataAlgo_t> data_plan_;
  gpuguard::convolution_plan<cudnnConvolutionBwdFilterAlgo_t> filter_plan_;
};

}  // namespace convnet
