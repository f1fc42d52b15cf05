#pragma once

#include <string>
#include <vector>

#include "support/host.hpp"

namespace support {

using words = std::vector<std::string>;

inline words operator+(words first, const words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline const words strict_warnings{"-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"};

/// The build's own compiler, with every library that the build has found.
inline const words own_compiler{"CPLUS_INCLUDE_PATH=" INCLUDE_PATH, CXX_COMPILER, "-std=c++17",
                                "-I" PROJECT_DIR "/include"};

inline bool has_header(const std::string& name) {
  return run(own_compiler + words{"-M", "-x", "c++", "-include", name, "/dev/null"}).status == 0;
}

inline std::string include_lines(const words& headers) {
  std::string text;
  for (const std::string& header : headers) text += "#include <" + header + ">\n";
  return text;
}

inline void check_compiles(const words& command) {
  const outcome result = run(command, std::chrono::minutes(10));
  CHECK_MESSAGE(result.status == 0, result.out, result.err);
}

}  // namespace support
