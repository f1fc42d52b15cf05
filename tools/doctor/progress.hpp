#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <string>

#include "printable.hpp"

namespace doctor {

/// Silent for short work. On a terminal it rewrites one line; in a log it adds a line now and then.
class progress {
 public:
  progress() = default;
  progress(const progress&) = delete;
  progress& operator=(const progress&) = delete;
  ~progress() {
    if (shown_ && on_terminal_) std::fputs("\r\x1b[K", stderr);
  }

  [[nodiscard]] bool is_due() const { return clock::now() >= next_; }

  void show(const std::string& line) {
    using namespace std::chrono_literals;
    next_ = clock::now() + (on_terminal_ ? 100ms : 5000ms);
    shown_ = true;
    std::fprintf(stderr, on_terminal_ ? "\r\x1b[K%s" : "%s\n", printable(line).c_str());
  }

 private:
  using clock = std::chrono::steady_clock;

  bool on_terminal_ = ::isatty(STDERR_FILENO) == 1;
  bool shown_ = false;
  clock::time_point next_ = clock::now() + std::chrono::seconds(1);
};

}  // namespace doctor
