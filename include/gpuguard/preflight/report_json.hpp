#pragma once

#include <string>

#include <gpuguard/preflight/report.hpp>

namespace gpuguard { inline namespace GPUGUARD_DETAIL_LINKED {

/// The form that `gpuguard-doctor --json` prints.
[[nodiscard]] std::string to_json(const report& result);

}}  // namespace gpuguard::GPUGUARD_DETAIL_LINKED

#if GPUGUARD_DETAIL_HEADER_ONLY
#include <gpuguard/detail/preflight/report_json_impl.hpp>
#endif
