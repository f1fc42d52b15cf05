#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <vector>

#include <gpuguard/detail/driver/driver_api.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// What is captured from `stream` during this scope leads nowhere. The application may already have joined
/// the stream to another. A node after that would be unjoined work and fail the capture, unless the stream is
/// put back to where it stood.
class side_branch {
 public:
  explicit side_branch(cudaStream_t stream) : stream_(stream) {
    int status = 0;
    const cudaGraphNode_t* last = nullptr;
    std::size_t count = 0;
    is_known_ = driver().stream_capture_info(stream, &status, nullptr, nullptr, &last, &count) == cu::success;
    std::vector<cudaGraphNode_t>(last, last + count).swap(position_);
  }
  side_branch(const side_branch&) = delete;
  side_branch& operator=(const side_branch&) = delete;
  ~side_branch() {
    if (is_known_)
      driver().stream_set_dependencies(stream_, position_.data(), position_.size(), cu::replace_dependencies);
  }

 private:
  cudaStream_t stream_;
  std::vector<cudaGraphNode_t> position_;
  bool is_known_ = false;
};

GPUGUARD_DETAIL_END_INTERNAL
