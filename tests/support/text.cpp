#include "support/text.hpp"

#include <regex>

namespace support {

nlohmann::json parse_json(const std::string& text) { return nlohmann::json::parse(text); }

bool is_json(const std::string& text) { return nlohmann::json::accept(text); }

std::string replace_matches(const std::string& text, const std::string& pattern, const std::string& with) {
  return std::regex_replace(text, std::regex(pattern), with);
}

}  // namespace support
