#pragma once

#include <nlohmann/json.hpp>

#include <string>

// The JSON parser and std::regex each take seconds to compile, so all test programs share one copy.

namespace support {

/// Throws if `text` is not JSON.
nlohmann::json parse_json(const std::string& text);
bool is_json(const std::string& text);

/// As std::regex_replace.
std::string replace_matches(const std::string& text, const std::string& pattern, const std::string& with);

}  // namespace support
