#pragma once

#include <cuda_runtime_api.h>

#include <type_traits>

#include <gpuguard/detail/config.hpp>

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define GPUGUARD_DETAIL_DEFAULT_STREAM cudaStreamPerThread
#else
#define GPUGUARD_DETAIL_DEFAULT_STREAM cudaStreamLegacy
#endif

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// A stream as the calling file means it: stream 0 is that file's default stream, legacy or per-thread.
/// The choice is a default argument, made at the call, so files of both kinds can be linked together.
class stream_ref {
 public:
  stream_ref(cudaStream_t stream = nullptr,
             cudaStream_t default_stream = GPUGUARD_DETAIL_DEFAULT_STREAM) noexcept
      : stream_(stream != nullptr ? stream : default_stream) {}

  /// From a wrapper that converts to `cudaStream_t`, such as libtorch's.
  template <class Wrapper,
            std::enable_if_t<std::is_class_v<Wrapper> && std::is_convertible_v<const Wrapper&, cudaStream_t>,
                             int> = 0>
  stream_ref(const Wrapper& stream, cudaStream_t default_stream = GPUGUARD_DETAIL_DEFAULT_STREAM)
      : stream_ref(static_cast<cudaStream_t>(stream), default_stream) {}

  /// Never null.
  [[nodiscard]] cudaStream_t get() const noexcept { return stream_; }

 private:
  cudaStream_t stream_;
};

GPUGUARD_DETAIL_END_INTERFACE
