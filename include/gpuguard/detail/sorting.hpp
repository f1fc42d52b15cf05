#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include <gpuguard/detail/config.hpp>
#include <gpuguard/detail/function_ref.hpp>

// One std::sort serves all of <gpuguard/gpuguard.hpp>: another would add to every user's compile time.

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Compared from the left. Each kind of std::tuple would cost a hundred instantiations.
using sort_key = std::array<std::int64_t, 4>;

/// The positions 0 to `count` - 1, in the order of `before`. Equals keep their order.
__attribute__((noinline)) inline std::vector<std::size_t> sorted_positions(
    std::size_t count, function_ref<bool(std::size_t, std::size_t)> before) {
  std::vector<std::size_t> positions(count);
  for (std::size_t i = 0; i < count; ++i) positions[i] = i;
  std::sort(positions.begin(), positions.end(),
            [&](std::size_t a, std::size_t b) { return a < b ? !before(b, a) : before(a, b); });
  return positions;
}

template <class Item, class Before>
void sort_stably(std::vector<Item>& items, Before before) {
  const auto item_before = [&](std::size_t a, std::size_t b) { return before(items[a], items[b]); };
  std::vector<Item> sorted;
  for (const std::size_t position : sorted_positions(items.size(), item_before))
    sorted.push_back(
        std::move(items[position]));  // NOLINT(performance-inefficient-vector-operation): it compiles faster
  items.swap(sorted);
}

GPUGUARD_DETAIL_END_INTERNAL
