// Built once for each mode, and all linked into one program.

#include "integration/build_mode.hpp"

#include <gpuguard/timing.hpp>

namespace {

int time_and_allocate(std::size_t bytes) {
  int evaluated = 0;
  GPUGUARD_ASYNC_TIMER(++evaluated > 0 ? "macro" : "");
  const gpuguard::host_timer direct("direct");
  gpuguard::pinned_buffer<char>(bytes).wait();
  return evaluated;
}

void copy_too_much(gpuguard::pinned_buffer<char>& buffer) {
  char device = 0;
  buffer.copy_to_device_async(&device, 1, buffer.size(), nullptr);
}

}  // namespace

built_file FILE_NAME() { return {time_and_allocate, copy_too_much}; }
