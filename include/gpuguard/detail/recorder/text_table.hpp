#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <gpuguard/explain/recording.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Adds texts to a recording's list, each once.
class text_table {
 public:
  explicit text_table(std::vector<std::string>& texts) : texts_(texts) {}

  /// `none` for a new text, once the list has reached its bound.
  text_id add(std::string_view text) {
    constexpr std::size_t longest = 4096;
    constexpr std::size_t most_bytes = 8 << 20;
    text = text.substr(0, longest);
    if (text.empty()) return text_id::none;
    const std::size_t hash = std::hash<std::string_view>()(text);
    for (auto [known, end] = ids_.equal_range(hash); known != end; ++known) {
      if (texts_[static_cast<std::size_t>(known->second)] == text) return known->second;
    }
    if (bytes_ > most_bytes) return text_id::none;
    bytes_ += text.size() + 2 * sizeof(std::string);
    texts_.emplace_back(text);
    return ids_.emplace(hash, static_cast<text_id>(texts_.size() - 1))->second;
  }

 private:
  std::vector<std::string>& texts_;
  std::unordered_multimap<std::size_t, text_id> ids_;
  std::size_t bytes_ = 0;
};

GPUGUARD_DETAIL_END_INTERNAL
