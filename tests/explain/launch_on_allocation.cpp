// Preloaded into PyTorch on the CPU, this launches a kernel on the stand-in CUPTI wherever an operator makes
// a tensor. So the launches come from within real operators and real nodes of the backward pass.

#include <dlfcn.h>

#include <atomic>
#include <cstddef>

#include "stand_in/cupti.hpp"

namespace {

std::atomic<std::size_t> least_bytes{~std::size_t{0}};

}  // namespace

extern "C" bool stand_in_attach_tool(const void*) { return true; }

extern "C" void launch_on_allocations_of(std::size_t bytes) { least_bytes = bytes; }

extern "C" int posix_memalign(void** memory, std::size_t alignment, std::size_t bytes) noexcept {
  static const auto allocate =
      reinterpret_cast<int (*)(void**, std::size_t, std::size_t)>(dlsym(RTLD_NEXT, "posix_memalign"));
  if (bytes >= least_bytes) stand_in_launch("kernel", 2000);
  return allocate(memory, alignment, bytes);
}
