#pragma once

#include <cudnn.h>

#include <memory>

#include <gpuguard/tuning.hpp>

// Owners for CUDA's and cuDNN's C handles.

namespace convnet {

template <class Handle>
using owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

template <class Handle, class Status>
owned<Handle> make_owned(Status (*create)(Handle*), Status (*destroy)(Handle)) {
  Handle handle = nullptr;
  GPUGUARD_CHECK(create(&handle));
  return {handle, destroy};
}

inline owned<float*> device_floats(std::size_t count) {
  void* memory = nullptr;
  GPUGUARD_CHECK(cudaMalloc(&memory, count * sizeof(float)));
  GPUGUARD_CHECK(cudaMemset(memory, 0, count * sizeof(float)));
  return {static_cast<float*>(memory), cudaFree};
}

/// Square images, laid out as NCHW.
struct shape {
  int images;
  int channels;
  int side;

  [[nodiscard]] std::size_t count() const {
    const auto pixels = static_cast<std::size_t>(side) * static_cast<std::size_t>(side);
    return pixels * static_cast<std::size_t>(images) * static_cast<std::size_t>(channels);
  }
};

inline owned<cudnnTensorDescriptor_t> describe(shape size) {
  auto layout = make_owned(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  GPUGUARD_CHECK(cudnnSetTensor4dDescriptor(layout.get(), CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, size.images,
                                            size.channels, size.side, size.side));
  return layout;
}

/// Values, and the loss's gradient with respect to them.
struct tensor {
  explicit tensor(shape dimensions) : size(dimensions) {}

  shape size;
  owned<cudnnTensorDescriptor_t> layout = describe(size);
  owned<float*> values = device_floats(size.count());
  owned<float*> gradient = device_floats(size.count());
};

/// What every layer works with.
struct gpu_session {
  static constexpr std::size_t workspace_bytes = std::size_t{256} << 20U;

  explicit gpu_session(gpuguard::tuner& picker) : tuner(&picker) {
    GPUGUARD_CHECK(cudnnSetStream(cudnn.get(), stream.get()));
  }

  gpuguard::tuner* tuner;
  owned<cudaStream_t> stream = make_owned(cudaStreamCreate, cudaStreamDestroy);
  owned<cudnnHandle_t> cudnn = make_owned(cudnnCreate, cudnnDestroy);
  owned<float*> workspace = device_floats(workspace_bytes / sizeof(float));
};

/// cuDNN takes its scaling factors by address.
inline constexpr float one = 1;
inline constexpr float zero = 0;

}  // namespace convnet
