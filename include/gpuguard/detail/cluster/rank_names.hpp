#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/text/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// "rank 3 on node7", or "ranks 0-7, 16 on node1, node3". However many there are, it stays short. `ranks`
/// ascend, and index `hosts`.
inline std::string ranks_text(const std::vector<int>& ranks, const std::vector<std::string>& hosts) {
  constexpr std::size_t most_named = 3;
  std::string numbers;
  std::size_t next = 0;
  for (std::size_t runs = 0; next < ranks.size() && runs < most_named; ++runs) {
    const int first = ranks[next++];
    while (next < ranks.size() && ranks[next] == ranks[next - 1] + 1) ++next;
    append_item(numbers, ranks[next - 1] == first ? cat(first) : cat(first, "-", ranks[next - 1]));
  }
  if (next < ranks.size()) numbers += cat(" and ", ranks.size() - next, " more");

  std::string names;
  std::set<std::string> seen;
  for (const int rank : ranks) {
    const std::string& host = hosts[static_cast<std::size_t>(rank)];
    if (!host.empty() && seen.insert(host).second && seen.size() <= most_named) append_item(names, host);
  }
  if (seen.size() > most_named) names += cat(" and ", seen.size() - most_named, " more");
  return cat(ranks.size() == 1 ? "rank " : "ranks ", numbers, names.empty() ? "" : " on ", names);
}

GPUGUARD_DETAIL_END_INTERNAL
