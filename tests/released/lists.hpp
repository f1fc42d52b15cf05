#pragma once

#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/host.hpp"

namespace support {

/// Words by their kind.
using list_entry = std::map<std::string, std::vector<std::string>>;

/// "LABEL NAME" opens an entry, and each indented "KIND WORD..." adds to it. Entries come by their names.
inline std::map<std::string, list_entry> read_list(const std::string& file) {
  std::map<std::string, list_entry> entries;
  std::istringstream text(read_file(PROJECT_DIR "/tests/released/" + file));
  std::string name;
  for (std::string line; std::getline(text, line);) {
    std::istringstream rest(line);
    std::string kind;
    if (!(rest >> kind) || kind[0] == '#') continue;
    if (line[0] != ' ') rest >> name;
    list_entry& entry = entries[name];
    for (std::string word; rest >> word;) entry[kind].push_back(word);
  }
  if (entries.empty()) throw std::runtime_error(file + " is missing or empty");
  return entries;
}

}  // namespace support
