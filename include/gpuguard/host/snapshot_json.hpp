#pragma once

#include <string>

#include <gpuguard/detail/system/save_text.hpp>
#include <gpuguard/host/snapshot.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_LINKED {

/// The form that `gpuguard-doctor --replay` reads.
[[nodiscard]] std::string to_json(const snapshot& host);

}}  // namespace gpuguard::GPUGUARD_DETAIL_LINKED

namespace gpuguard { inline namespace GPUGUARD_DETAIL_BUILD {

/// Throws `error` if the file cannot be written; an existing file is then left as it was.
inline void save_snapshot(const snapshot& host, const std::string& path) {
  detail::save_text(path, to_json(host), detail::call_site());
}

}}  // namespace gpuguard::GPUGUARD_DETAIL_BUILD

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/host/snapshot_json_impl.hpp>
#endif
