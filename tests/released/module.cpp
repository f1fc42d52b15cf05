// Built from each release's headers, with every symbol visible and none inlined.

#include <gpuguard/memory.hpp>
#include <gpuguard/preflight.hpp>
#include <gpuguard/timing.hpp>

/// Adds one timed scope and one live KiB. Returns whether it sees just the `calls` that it has made so far.
extern "C" bool sees_only_itself(std::size_t calls) {
  static std::vector<gpuguard::pinned_buffer<char>> kept;
  {
    GPUGUARD_HOST_TIMER("scope");
    kept.emplace_back(1024);
  }
  return gpuguard::timings().find({"scope"})->calls == calls &&
         gpuguard::pinned_pool_statistics().in_use_bytes == calls * 1024;
}

extern "C" void fail() {
  gpuguard::report result;
  result.findings.push_back({"thermal", gpuguard::status::fail});
  throw gpuguard::preflight_error(result);
}
