#pragma once

#include <gpuguard/memory.hpp>

/// The functions of one build of build_mode.cpp.
struct built_file {
  /// Returns whether a timer's argument was evaluated.
  int (*time_and_allocate)(std::size_t bytes);
  /// Asks for more than the buffer holds.
  void (*copy_too_much)(gpuguard::pinned_buffer<char>& buffer);
};
