#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include <gpuguard/detail/errors/call_site.hpp>
#include <gpuguard/detail/memory/ring_handle.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_API std::shared_ptr<ring_handle> make_ring(ring_shape shape, untyped_fill fill,
                                                           call_site where);

GPUGUARD_DETAIL_API void start_filling(ring_handle& ring);

GPUGUARD_DETAIL_API std::shared_ptr<const batch_handle> next_batch(ring_handle& ring, cudaStream_t stream,
                                                                   call_site where);

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/memory/ring_calls_impl.hpp>
#endif
