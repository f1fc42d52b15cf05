#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include <gpuguard/detail/errors/call_site.hpp>
#include <gpuguard/detail/memory/ring_handle.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_LINKED {

std::shared_ptr<ring_handle> make_ring(ring_shape shape, untyped_fill fill, call_site where);

void start_filling(ring_handle& ring);

std::shared_ptr<const batch_handle> next_batch(ring_handle& ring, cudaStream_t stream, call_site where);

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/memory/ring_calls_impl.hpp>
#endif
