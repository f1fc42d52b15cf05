// Built several times, with every symbol but its entry point hidden.

#include <gpuguard/memory.hpp>
#include <gpuguard/timing.hpp>

extern "C" __attribute__((visibility("default"))) void ENTRY_POINT(gpuguard::pinned_buffer<char>* buffer) {
  GPUGUARD_ASYNC_TIMER("in a module");
  *buffer = gpuguard::pinned_buffer<char>(1024);
}
