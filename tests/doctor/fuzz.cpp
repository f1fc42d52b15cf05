#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>

#include <gpuguard/cluster.hpp>
#include <gpuguard/preflight.hpp>
#include <gpuguard/tuning.hpp>
#include <gpuguard/detail/cluster/merged_report.hpp>
#include <gpuguard/detail/cluster/merged_timings.hpp>
#include <gpuguard/detail/tuning/cache.hpp>

#include "common/input.hpp"
#include "io/snapshot_reader.hpp"

/// The readers of tuning caches, ranks' messages and snapshots. Whatever one accepts, the code behind it must
/// take too.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace detail = gpuguard::detail;
  const std::string text(reinterpret_cast<const char*>(data), size);

  const detail::cached_plans plans = detail::parse_cache(text).plans;
  if (detail::parse_cache(cache_text(plans)).plans.size() != plans.size()) std::abort();

  std::vector<std::string> ranks = detail::split(text, "\n");
  ranks.push_back(text);
  if (to_text(detail::report_merger(ranks).merge()).empty()) std::abort();
  if (to_json(detail::timings_merger().merge(ranks)).empty()) std::abort();

  try {
    const gpuguard::snapshot host = io::parse_snapshot(text);
    const gpuguard::report result = gpuguard::judge(host);
    if (to_text(result).empty() || to_json(result).empty() || to_json(host).empty()) std::abort();
  } catch (const common::input_error&) {
    return 0;
  }
  return 0;
}
