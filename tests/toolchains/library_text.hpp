#pragma once

#include <map>

#include "support/host.hpp"
#include "support/text.hpp"

namespace support {

inline const std::filesystem::path library = PROJECT_DIR "/include/gpuguard";

/// The first group of each match of `pattern` at the start of a line, by header.
inline std::multimap<std::filesystem::path, std::string> lines_like(const char* pattern) {
  std::multimap<std::filesystem::path, std::string> found;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(library)) {
    if (!entry.is_regular_file()) continue;
    for (const regex_match& match : matches_at_line_starts(read_file(entry.path()), pattern))
      found.emplace(entry.path().lexically_relative(library), match.at(1));
  }
  REQUIRE_FALSE(found.empty());
  return found;
}

}  // namespace support
