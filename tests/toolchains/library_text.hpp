#pragma once

#include <map>
#include <regex>
#include <sstream>

#include "support/host.hpp"

namespace support {

inline const std::filesystem::path library = PROJECT_DIR "/include/gpuguard";

/// The first group of each match of `pattern` at the start of a line, by header.
inline std::multimap<std::filesystem::path, std::string> lines_like(const char* pattern) {
  const std::regex wanted(pattern);
  std::multimap<std::filesystem::path, std::string> found;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(library)) {
    std::istringstream text(entry.is_regular_file() ? read_file(entry.path()) : "");
    std::smatch match;
    for (std::string line; std::getline(text, line);) {
      if (std::regex_search(line, match, wanted, std::regex_constants::match_continuous))
        found.emplace(entry.path().lexically_relative(library), match[1]);
    }
  }
  REQUIRE_FALSE(found.empty());
  return found;
}

}  // namespace support
