#include "inject/endings.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/base/loader.hpp>
#include <gpuguard/detail/record/other_profilers.hpp>

namespace inject {
namespace {

std::atomic<void (*)()> at_ending{nullptr};
std::atomic<pid_t> ending_process{0};

void say_last_words() {
  // A child has none of our threads.
  if (::getpid() == ending_process) at_ending.load()();
}

/// Python's `os._exit` and its forked workers end here, and run no exit handler.
[[noreturn]] void exit_after_last_words(int status) {
  say_last_words();
  while (true) ::syscall(SYS_exit_group, status);
}

}  // namespace

void call_at_ending(void (*last_words)()) {
  using namespace gpuguard::detail;
  at_ending = last_words;
  if (ending_process.exchange(::getpid()) == 0) {
    function_patch(shared_library::if_loaded("libc.so.6").address_of("_exit"),
                   reinterpret_cast<void*>(exit_after_last_words))
        .apply();
  }
  // Handlers run in reverse order.
  static std::atomic<int> registrations{0};
  constexpr int most_registrations = 16;
  if (++registrations <= most_registrations) std::atexit(say_last_words);
}

}  // namespace inject
