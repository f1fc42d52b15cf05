#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <utility>

#include <gpuguard/detail/memory/batch_ring.hpp>
#include <gpuguard/detail/memory/ring_calls.hpp>
#include <gpuguard/detail/new_shared.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_INLINE std::shared_ptr<ring_handle> make_ring(ring_shape shape, untyped_fill fill,
                                                              call_site where) {
  return new_shared<batch_ring>(shape, std::move(fill), where);
}

GPUGUARD_DETAIL_INLINE void start_filling(ring_handle& ring) { static_cast<batch_ring&>(ring).start(); }

GPUGUARD_DETAIL_INLINE std::shared_ptr<const batch_handle> next_batch(ring_handle& ring, cudaStream_t stream,
                                                                      call_site where) {
  return static_cast<batch_ring&>(ring).next(stream, where);
}

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
