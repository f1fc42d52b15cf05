#pragma once

#include <gpuguard/cudnn.hpp>

#include "support/gpu.hpp"

namespace support {

/// Square images and filters, in NCHW.
struct layer_size {
  int images = 4;
  int channels = 3;
  int side = 12;
  int outputs = 8;
  int filter_side = 3;
  int stride = 1;

  [[nodiscard]] int padding() const { return filter_side / 2; }
  [[nodiscard]] int output_side() const { return (side + 2 * padding() - filter_side) / stride + 1; }
  [[nodiscard]] std::size_t inputs() const { return product(images, channels, side); }
  [[nodiscard]] std::size_t weights() const { return product(outputs, channels, filter_side); }
  [[nodiscard]] std::size_t results() const { return product(images, outputs, output_side()); }

 private:
  static std::size_t product(long count, long depth, long edge) {
    return static_cast<std::size_t>(count * depth * edge * edge);
  }
};

/// Owns a convolution's descriptors, which need no GPU.
struct layer : gpuguard::convolution_descriptors, no_copy {
  explicit layer(const layer_size& size = {}, cudnnDataType_t type = CUDNN_DATA_FLOAT) {
    GPUGUARD_CHECK(cudnnCreateTensorDescriptor(&input));
    GPUGUARD_CHECK(cudnnCreateTensorDescriptor(&output));
    GPUGUARD_CHECK(cudnnCreateFilterDescriptor(&filter));
    GPUGUARD_CHECK(cudnnCreateConvolutionDescriptor(&convolution));
    GPUGUARD_CHECK(cudnnSetTensor4dDescriptor(input, CUDNN_TENSOR_NCHW, type, size.images, size.channels,
                                              size.side, size.side));
    GPUGUARD_CHECK(cudnnSetTensor4dDescriptor(output, CUDNN_TENSOR_NCHW, type, size.images, size.outputs,
                                              size.output_side(), size.output_side()));
    GPUGUARD_CHECK(cudnnSetFilter4dDescriptor(filter, type, CUDNN_TENSOR_NCHW, size.outputs, size.channels,
                                              size.filter_side, size.filter_side));
    GPUGUARD_CHECK(cudnnSetConvolution2dDescriptor(convolution, size.padding(), size.padding(), size.stride,
                                                   size.stride, 1, 1, CUDNN_CROSS_CORRELATION, type));
  }
  ~layer() {
    cudnnDestroyTensorDescriptor(input);
    cudnnDestroyTensorDescriptor(output);
    cudnnDestroyFilterDescriptor(filter);
    cudnnDestroyConvolutionDescriptor(convolution);
  }
};

class cudnn_handle : no_copy {
 public:
  explicit cudnn_handle(cudaStream_t stream) {
    GPUGUARD_CHECK(cudnnCreate(&handle_));
    GPUGUARD_CHECK(cudnnSetStream(handle_, stream));
  }
  ~cudnn_handle() { cudnnDestroy(handle_); }
  operator cudnnHandle_t() const { return handle_; }

 private:
  cudnnHandle_t handle_ = nullptr;
};

}  // namespace support
