#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// How many slips of the hand lie between two words: a letter added, dropped or changed, or two swapped.
/// Anything beyond two comes back as 3.
inline int typing_distance(std::string_view a, std::string_view b, int budget = 2) {
  while (!a.empty() && !b.empty() && a.front() == b.front()) {
    a.remove_prefix(1);
    b.remove_prefix(1);
  }
  const auto over_budget = static_cast<std::size_t>(budget) + 1;
  if (a.empty() || b.empty()) return static_cast<int>(std::min(a.size() + b.size(), over_budget));
  if (budget == 0) return 1;
  int rest =
      std::min({typing_distance(a.substr(1), b, budget - 1), typing_distance(a, b.substr(1), budget - 1),
                typing_distance(a.substr(1), b.substr(1), budget - 1)});
  if (a.size() > 1 && b.size() > 1 && a[0] == b[1] && a[1] == b[0]) {
    rest = std::min(rest, typing_distance(a.substr(2), b.substr(2), budget - 1));
  }
  return rest + 1;
}

GPUGUARD_DETAIL_END_INTERNAL
