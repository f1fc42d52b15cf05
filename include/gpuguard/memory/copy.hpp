#pragma once

#include <cstddef>

#include <gpuguard/core/stream_ref.hpp>
#include <gpuguard/detail/memory/copy_host_memory.hpp>
#include <gpuguard/memory/is_pinned.hpp>
#include <gpuguard/memory/pinned_pool.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// Copies any host memory to the device, in stream order, at close to the link's speed.
/// Ordinary memory may be changed as soon as this returns; pinned or managed memory once the stream has
/// passed the copy. Throws `error` if CUDA fails.
GPUGUARD_DETAIL_THROWS inline void copy_to_device(void* device, const void* host, std::size_t bytes,
                                                  stream_ref stream = {},
                                                  source_location where = source_location::current()) {
  detail::copy_host_memory(device, host, bytes, true, stream.get(), detail::call_site(where));
}

/// Copies device memory to any host memory, in stream order, at close to the link's speed.
/// Ordinary memory holds the data when this returns; pinned memory once the stream has passed the copy.
/// Throws `error` if CUDA fails.
GPUGUARD_DETAIL_THROWS inline void copy_to_host(void* host, const void* device, std::size_t bytes,
                                                stream_ref stream = {},
                                                source_location where = source_location::current()) {
  detail::copy_host_memory(host, device, bytes, false, stream.get(), detail::call_site(where));
}

GPUGUARD_DETAIL_END_INTERFACE
