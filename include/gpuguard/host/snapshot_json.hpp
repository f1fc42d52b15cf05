#pragma once

#include <string>

#include <gpuguard/detail/system/save_text.hpp>
#include <gpuguard/host/snapshot.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// The form that `gpuguard-doctor --replay` reads.
[[nodiscard]] GPUGUARD_DETAIL_API std::string to_json(const snapshot& host);

/// Throws `error` if the file cannot be written; an existing file is then left as it was.
GPUGUARD_DETAIL_THROWS inline void save_snapshot(const snapshot& host, const std::string& path) {
  detail::save_text(path, to_json(host), detail::call_site());
}

GPUGUARD_DETAIL_END_INTERFACE

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/host/snapshot_json_impl.hpp>
#endif
