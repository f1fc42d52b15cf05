#pragma once

#include <memory>

#include <gpuguard/detail/recorder/session_handle.hpp>
#include <gpuguard/explain/recording.hpp>

namespace gpuguard::detail { inline namespace GPUGUARD_DETAIL_LINKED {

std::shared_ptr<session_handle> start_recording();
recording finish_recording(session_handle& handle);

}}  // namespace gpuguard::detail::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/recorder/recorder_calls_impl.hpp>
#endif
