// A profiler may load a copy of CUPTI and call it at once, so polling for new libraries would come too late.
// But every library's start-up code calls `__gmon_start__`, the hook for gprof, if any global library defines
// it. LD_PRELOAD or LD_AUDIT would tell as much, but reach every process of the job, and break the
// sanitizers.

#include "inject/library_loads.hpp"

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/checks/cudnn_probe.hpp>
#include <gpuguard/detail/record/cupti_link.hpp>

namespace inject {
namespace {

using namespace gpuguard::detail;

/// A profiler that starts before the program has used CUDA makes CUPTI call `cuInit`, and so us.
bool is_called_from_cupti() {
  std::array<void*, 64> frames{};
  const auto end = frames.begin() + ::backtrace(frames.data(), static_cast<int>(frames.size()));
  bool found = false;
  visit_mapped_modules([&](const mapped_module& module) {
    found =
        library_stem(soname_of(module)) == "libcupti" && std::any_of(frames.begin(), end, [&](void* frame) {
          return holds_address(module, reinterpret_cast<std::uintptr_t>(frame));
        });
    return !found;
  });
  return found;
}

/// Its functions cannot be found to be patched, and it would be refused once our copy has been used.
bool has_cupti_built_in() {
  // The name is built in pieces, or this library would seem to have it.
  return !constant_in("/proc/self/exe", cat("CUPTI_ERROR_MULTIPLE", "_SUBSCRIBERS_NOT_SUPPORTED")).empty();
}

/// This library's own start-up code calls the hook too, before anything here may run.
std::atomic<bool> has_started{false};
__attribute__((constructor)) void note_start() { has_started = true; }

void make_this_library_global() {
  Dl_info own{};
  if (dladdr(reinterpret_cast<void*>(&make_this_library_global), &own) != 0 &&
      dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL) == nullptr)
    clear_loader_error();
}

}  // namespace

void watch_for_other_profilers() noexcept {
  run_or_tell(
      [] {
        if (outer_tool() != nullptr) return;
        // CUPTI must not be patched under a call that is inside it.
        if (is_called_from_cupti() || has_cupti_built_in()) return cupti_link::own().make_way();
        make_this_library_global();
        cupti_link::watch_for_other_profilers();
      },
      [](const char*) {});
}

}  // namespace inject

// NOLINTNEXTLINE(bugprone-reserved-identifier): the C library has named it
extern "C" __attribute__((visibility("default"))) void __gmon_start__() noexcept {
  using namespace gpuguard::detail;
  if (!inject::has_started) return;
  const auto caller = reinterpret_cast<std::uintptr_t>(__builtin_return_address(0));
  const int error = errno;
  run_or_tell([caller] { other_profilers::own().notice_loaded_libraries(caller); }, [](const char*) {});
  errno = error;
}
