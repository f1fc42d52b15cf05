#pragma once

#include <doctest/doctest.h>
#include <nlohmann/json.hpp>

#include <string>
#include <vector>

// JSON's parser and writer and std::regex each take seconds to compile, so all test programs share one copy.

namespace support {

/// Throws if `text` is not JSON.
nlohmann::json parse_json(const std::string& text);
bool is_json(const std::string& text);
/// On one line.
std::string json_text(const nlohmann::json& value);

/// As std::regex_replace.
std::string replace_matches(const std::string& text, const std::string& pattern, const std::string& with);

/// The whole match, then each group.
using regex_match = std::vector<std::string>;
std::vector<regex_match> find_matches(const std::string& text, const std::string& pattern);
std::vector<regex_match> matches_at_line_starts(const std::string& text, const std::string& pattern);

}  // namespace support

template <>
struct doctest::StringMaker<nlohmann::json> {
  static String convert(const nlohmann::json& value) { return support::json_text(value).c_str(); }
};
