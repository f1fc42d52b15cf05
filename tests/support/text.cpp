#include "support/text.hpp"

#include <regex>
#include <sstream>

namespace support {

nlohmann::json parse_json(const std::string& text) { return nlohmann::json::parse(text); }

bool is_json(const std::string& text) { return nlohmann::json::accept(text); }

std::string json_text(const nlohmann::json& value) { return value.dump(); }

std::string replace_matches(const std::string& text, const std::string& pattern, const std::string& with) {
  return std::regex_replace(text, std::regex(pattern), with);
}

std::vector<regex_match> find_matches(const std::string& text, const std::string& pattern) {
  const std::regex wanted(pattern);
  std::vector<regex_match> found;
  for (std::sregex_iterator each(text.begin(), text.end(), wanted); each != std::sregex_iterator(); ++each)
    found.emplace_back(each->begin(), each->end());
  return found;
}

std::vector<regex_match> matches_at_line_starts(const std::string& text, const std::string& pattern) {
  const std::regex wanted(pattern);
  std::vector<regex_match> found;
  std::istringstream lines(text);
  std::smatch match;
  for (std::string line; std::getline(lines, line);) {
    if (std::regex_search(line, match, wanted, std::regex_constants::match_continuous))
      found.emplace_back(match.begin(), match.end());
  }
  return found;
}

}  // namespace support
