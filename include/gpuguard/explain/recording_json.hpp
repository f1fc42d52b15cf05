#pragma once

#include <string>

#include <gpuguard/detail/explain/recording_name.hpp>
#include <gpuguard/detail/system/save_text.hpp>
#include <gpuguard/explain/recording.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// The form that `gpuguard explain` reads.
[[nodiscard]] GPUGUARD_DETAIL_API std::string to_json(const recording& run);

/// If `path` holds anything but a recording, it stays, and standard error says which name was taken instead.
/// Throws `error` if the file cannot be written; an existing file is then left as it was.
GPUGUARD_DETAIL_THROWS inline void save_recording(const recording& run, const std::string& path) {
  detail::save_text(detail::name_for_recording(path), to_json(run), detail::call_site());
}

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/explain/recording_json_impl.hpp>
#endif
