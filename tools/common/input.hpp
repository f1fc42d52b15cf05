// Opening an input, and refusing a bad one.

#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <string>

namespace common {

/// Bad usage or unreadable input: exit status 2.
struct input_error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A descriptor for a file or a pipe; "-" is standard input. Throws `input_error`.
inline int open_input(const std::string& path) {
  // Opened without waiting for a writer; after that, a slow one is waited for.
  const int descriptor =
      path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) throw input_error(std::strerror(errno));
  if (path != "-") ::fcntl(descriptor, F_SETFL, 0);
  return descriptor;
}

}  // namespace common
