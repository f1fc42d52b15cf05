#pragma once

#include <cstdio>
#include <exception>
#include <set>
#include <string>

#include "printable.hpp"

namespace command {

inline void say(const std::string& message) {
  std::fprintf(stderr, "gpuguard: %s\n", doctor::printable(message).c_str());
}

inline void say_once(const std::string& message) {
  static std::set<std::string> said;
  if (said.insert(message).second) say(message);
}

template <class Work>
void telling_failure(Work work) noexcept {
  try {
    work();
  } catch (const std::exception& failure) {
    say(failure.what());
  }
}

}  // namespace command
