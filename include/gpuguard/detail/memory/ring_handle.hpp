#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

/// What a `device_batch` reads of its slot.
struct batch_handle {
  void* device = nullptr;
  std::size_t count = 0;
  std::uint64_t index = 0;
};

/// What a `prefetch_ring` reads of its ring.
struct ring_handle {
  cudaStream_t upload_stream = nullptr;
};

struct ring_shape {
  std::size_t element_size;
  std::size_t capacity;
  std::size_t depth;
};

using untyped_fill = std::function<std::size_t(void* batch, std::uint64_t index)>;

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
