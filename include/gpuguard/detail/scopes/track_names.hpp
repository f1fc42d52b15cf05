#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_API void name_thread_in_trace(std::string_view name) noexcept;

/// `tell_profiler`, unless null, is called with the stream's context current.
GPUGUARD_DETAIL_API void name_stream_in_trace(cudaStream_t stream, std::string_view name,
                                              void (*tell_profiler)(cudaStream_t, std::string_view)) noexcept;

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/scopes/track_names_impl.hpp>
#endif
