#pragma once

#include <atomic>
#include <cstdio>
#include <string_view>

#include <gpuguard/detail/process/process_state.hpp>
#include <gpuguard/detail/text/unicode.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// For failures that cannot be thrown. Each `topic` is printed once in a process, so a loop cannot flood the
/// log.
inline void warn_once(std::string_view topic, std::string_view message) {
  struct flag {
    std::atomic<bool> said{false};
  };
  if (static_cast<flag*>(find_or_make(cat("warning ", topic), make_new<flag>))->said.exchange(true)) return;
  std::fprintf(stderr, "gpuguard: %s\n", printable(message).c_str());
}

GPUGUARD_DETAIL_END_INTERNAL
