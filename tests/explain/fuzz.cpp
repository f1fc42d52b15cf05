#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>

#include <gpuguard/explain.hpp>

#include "io/recording_reader.hpp"

/// Whatever the reader accepts, the rules and the reports must take too.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const int file = ::memfd_create("input", 0);
  if (::ftruncate(file, 0) != 0 || ::pwrite(file, data, size, 0) < 0) std::abort();
  try {
    const gpuguard::explanation why =
        gpuguard::explain(io::load_recording("/proc/self/fd/" + std::to_string(file)));
    if (to_text(why).empty() || to_json(why).empty()) std::abort();
  } catch (const common::input_error&) {
    return 0;
  }
  return 0;
}
