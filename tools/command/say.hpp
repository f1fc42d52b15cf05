#pragma once

#include <cstdio>
#include <string>

#include "printable.hpp"

namespace command {

inline void say(const std::string& message) {
  std::fprintf(stderr, "gpuguard: %s\n", doctor::printable(message).c_str());
}

}  // namespace command
