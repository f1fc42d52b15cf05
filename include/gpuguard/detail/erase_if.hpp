#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// C++20's std::erase_if. With std::remove_if, GCC would compile `is_unwanted` eight times over.
template <class Item, class Condition>
void erase_where(std::vector<Item>& items, Condition is_unwanted) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (is_unwanted(items[i])) continue;
    if (kept != i) items[kept] = std::move(items[i]);
    ++kept;
  }
  while (items.size() > kept) items.pop_back();
}

GPUGUARD_DETAIL_END_INTERNAL
