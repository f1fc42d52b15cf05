// Writing JSON.

#pragma once

#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include <gpuguard/detail/base/terminal_text.hpp>
#include <gpuguard/detail/base/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Builds one JSON document. Levels deeper than `indented_levels` stay on one line.
class json_writer {
 public:
  explicit json_writer(int indented_levels = 64) : indented_levels_(indented_levels) {}

  void begin_object() { open('{'); }
  void end_object() { close('}'); }
  void begin_array() { open('['); }
  void end_array() { close(']'); }

  __attribute__((noinline)) json_writer& key(std::string_view name) {
    value(name);
    out_ += ": ";
    after_key_ = true;
    return *this;
  }

  __attribute__((noinline)) void value(std::string_view text) {
    literal("\"");
    while (!text.empty()) {
      const character next = take_character(text);
      if (next.code == '"' || next.code == '\\') out_ += '\\';
      if (is_control(next.code)) {
        out_ += "\\u" + hex(next.code, 4);
      } else {
        out_ += next.bytes;
      }
    }
    out_ += '"';
  }

  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  __attribute__((noinline)) void value(Number number) {
    if constexpr (std::is_same_v<Number, bool>) {
      literal(number ? "true" : "false");
    } else if constexpr (std::is_integral_v<Number>) {
      literal(cat(number));
    } else {
      literal(std::isfinite(number) ? fixed(number, 3) : "null");
    }
  }

  template <class Value>
  void value(const std::optional<Value>& maybe) {
    if (maybe) {
      value(*maybe);
    } else {
      literal("null");
    }
  }

  /// Writes an array on one line, several times as fast as `value` would.
  template <class Integers>
  void numbers(const Integers& list) {
    literal("[");
    std::array<char, 24> digits{};
    const char* separator = "";
    for (const auto number : list) {
      out_ += std::exchange(separator, ", ");
      out_.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
    }
    out_ += ']';
  }

  [[nodiscard]] std::string finish() {
    out_ += '\n';
    return std::move(out_);
  }

 private:
  __attribute__((noinline)) void literal(std::string_view text) {
    if (!std::exchange(after_key_, false) && depth_ > 0) {
      if (!level_is_empty_) out_ += depth_ <= indented_levels_ ? "," : ", ";
      if (depth_ <= indented_levels_) new_line();
    }
    level_is_empty_ = false;
    out_ += text;
  }

  void open(char bracket) {
    literal({&bracket, 1});
    ++depth_;
    level_is_empty_ = true;
  }

  __attribute__((noinline)) void close(char bracket) {
    --depth_;
    if (!level_is_empty_ && depth_ < indented_levels_) new_line();
    level_is_empty_ = false;
    out_ += bracket;
  }

  void new_line() {
    out_ += '\n';
    out_.append(static_cast<std::size_t>(depth_) * 2, ' ');
  }

  std::string out_;
  int indented_levels_;
  int depth_ = 0;
  bool level_is_empty_ = true;
  bool after_key_ = false;
};

/// Writes `items` under `key`, each as an object whose members `write` gives.
template <class Items, class Write>
void write_objects(json_writer& json, const char* key, const Items& items, Write write) {
  json.key(key).begin_array();
  for (const auto& item : items) {
    json.begin_object();
    write(item);
    json.end_object();
  }
  json.end_array();
}

GPUGUARD_DETAIL_END_INTERNAL
