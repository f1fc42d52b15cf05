#pragma once

#include <memory>
#include <string>
#include <vector>

#include <gpuguard/detail/errors/call_site.hpp>
#include <gpuguard/detail/watch/watch_handle.hpp>
#include <gpuguard/preflight/report.hpp>
#include <gpuguard/timing/scopes/nvtx_range.hpp>
#include <gpuguard/timing/throttled_time.hpp>
#include <gpuguard/watch/watch_options.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

inline namespace GPUGUARD_DETAIL_SCOPES {

/// A default argument of the watch, so that it is in the calling file's build mode.
inline void mark_change(const std::string& text) { nvtx_mark(text, scope_options().category("watch")); }

}  // namespace GPUGUARD_DETAIL_SCOPES

GPUGUARD_DETAIL_API std::shared_ptr<watch_handle> make_watch(watch_options options, change_marker mark,
                                                             call_site where);
GPUGUARD_DETAIL_API void start_watch(const std::shared_ptr<watch_handle>& watch, call_site where);
GPUGUARD_DETAIL_API void stop_watch(watch_handle& watch) noexcept;
GPUGUARD_DETAIL_API bool is_inherited(const watch_handle& watch) noexcept;
GPUGUARD_DETAIL_API report latest_report(watch_handle& watch);
GPUGUARD_DETAIL_API std::vector<throttled_time> throttled_times(watch_handle& watch);
/// Throws unless the failure has passed meanwhile.
GPUGUARD_DETAIL_API void raise_watch_failure(watch_handle& watch, call_site where);

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/watch/watch_calls_impl.hpp>
#endif
