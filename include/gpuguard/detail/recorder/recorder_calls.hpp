#pragma once

#include <memory>

#include <gpuguard/detail/recorder/session_handle.hpp>
#include <gpuguard/explain/recording.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

GPUGUARD_DETAIL_API std::shared_ptr<session_handle> start_recording();
GPUGUARD_DETAIL_API recording finish_recording(session_handle& handle);

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/recorder/recorder_calls_impl.hpp>
#endif
