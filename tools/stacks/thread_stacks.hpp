#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace stacks {

struct stack_frame {
  std::string library;
  /// It is in the form that addr2line takes.
  std::uintptr_t offset = 0;
};

/// Call it once, before `stack_of` and outside any signal handler.
void prepare_to_read_stacks();

/// Another thread's frames, innermost first. It takes a signal, so it is empty if the program has a use for
/// that, or if the thread is in a system call that would notice.
std::vector<stack_frame> stack_of(std::uint32_t thread, bool is_in_cuda_call);

}  // namespace stacks
