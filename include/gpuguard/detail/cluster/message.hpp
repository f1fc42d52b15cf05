#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <gpuguard/detail/text/text.hpp>

// What ranks send each other: a row of fields, each written as its length, a colon and its bytes.

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline void put_field(std::string& message, std::string_view text) { message += cat(text.size(), ":", text); }

template <class... Fields>
std::string fields(const Fields&... values) {
  std::string message;
  (put_field(message, cat(values)), ...);
  return message;
}

/// Once a field cannot be read, it and all later ones come back empty.
class field_reader {
 public:
  explicit field_reader(std::string_view message) : rest_(message) {}

  std::string_view text() {
    const std::size_t colon = rest_.find(':');
    const auto size = parse_integer<std::size_t>(rest_.substr(0, colon));
    if (colon == std::string_view::npos || !size || *size >= rest_.size() - colon) give_up();
    if (broken_) return {};
    const std::string_view field = rest_.substr(colon + 1, *size);
    rest_.remove_prefix(colon + 1 + *size);
    return field;
  }

  std::int64_t number(std::int64_t most = INT64_MAX) {
    const std::int64_t value = parse_integer<std::int64_t>(text()).value_or(-1);
    if (value < 0 || value > most) give_up();
    return broken_ ? 0 : value;
  }

  void expect(std::string_view wanted) {
    if (text() != wanted) give_up();
  }

  [[nodiscard]] bool has_more() const { return !rest_.empty(); }
  [[nodiscard]] bool broken() const { return broken_; }

 private:
  void give_up() {
    broken_ = true;
    rest_ = {};
  }

  std::string_view rest_;
  bool broken_ = false;
};

GPUGUARD_DETAIL_END_INTERNAL
