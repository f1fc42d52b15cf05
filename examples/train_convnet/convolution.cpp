#include "convolution.hpp"

#include <cmath>

#include <gpuguard/memory.hpp>

#include "kernels.hpp"

namespace convnet {

convolution::convolution(const gpu_session& gpu, shape input, filter kernel, std::mt19937& random)
    : gpu_(gpu),
      input_layout_(describe(input)),
      weights_({kernel.outputs, input.channels, kernel.side}),
      output_({input.images, kernel.outputs, input.side + 2 * kernel.padding - kernel.side + 1}) {
  GPUGUARD_CHECK(cudnnSetFilter4dDescriptor(filter_.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW,
                                            kernel.outputs, input.channels, kernel.side, kernel.side));
  GPUGUARD_CHECK(cudnnSetConvolution2dDescriptor(operation_.get(), kernel.padding, kernel.padding, 1, 1, 1, 1,
                                                 CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  initialise_weights(random);
  tune_algorithms(*gpu.tuner);
}

void convolution::initialise_weights(std::mt19937& random) {
  const auto fan_in = static_cast<float>(weights_.size.channels * weights_.size.side * weights_.size.side);
  std::normal_distribution<float> draw(0, std::sqrt(1 / fan_in));
  gpuguard::pinned_buffer<float> initial(weights_.size.count());
  for (float& weight : initial) weight = draw(random);
  // Safe although the buffer goes out of scope at once: its memory is held back until the copy is done.
  initial.copy_to_device_async(weights_.values.get(), gpu_.stream.get());
}

void convolution::tune_algorithms(gpuguard::tuner& tuner) {
  const gpuguard::convolution_descriptors layer{input_layout_.get(), filter_.get(), operation_.get(),
                                                output_.layout.get()};
  forward_plan_ = tune_forward(tuner, gpu_.cudnn.get(), layer);
  data_plan_ = tune_backward_data(tuner, gpu_.cudnn.get(), layer);
  filter_plan_ = tune_backward_filter(tuner, gpu_.cudnn.get(), layer);
}

void convolution::forward(const float* input) {
  GPUGUARD_CHECK(cudnnConvolutionForward(gpu_.cudnn.get(), &one, input_layout_.get(), input, filter_.get(),
                                         weights_.values.get(), operation_.get(), forward_plan_.algorithm,
                                         gpu_.workspace.get(), forward_plan_.workspace_bytes, &zero,
                                         output_.layout.get(), output_.values.get()));
}

void convolution::backward(const float* input, float* input_gradient) {
  GPUGUARD_CHECK(cudnnConvolutionBackwardFilter(
      gpu_.cudnn.get(), &one, input_layout_.get(), input, output_.layout.get(), output_.gradient.get(),
      operation_.get(), filter_plan_.algorithm, gpu_.workspace.get(), filter_plan_.workspace_bytes, &zero,
      filter_.get(), weights_.gradient.get()));
  if (input_gradient == nullptr) return;
  GPUGUARD_CHECK(cudnnConvolutionBackwardData(
      gpu_.cudnn.get(), &one, filter_.get(), weights_.values.get(), output_.layout.get(),
      output_.gradient.get(), operation_.get(), data_plan_.algorithm, gpu_.workspace.get(),
      data_plan_.workspace_bytes, &zero, input_layout_.get(), input_gradient));
}

void convolution::update() {
  descend(weights_.values.get(), weights_.gradient.get(), velocity_.get(), weights_.size.count(),
          gpu_.stream.get());
}

}  // namespace convnet
