#pragma once

#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <mutex>

namespace common {

/// While this is held, a fork waits, though not for ever. Hold it to walk the loader's list of libraries: a
/// data loader's worker that inherits the lock on that list hangs at its next import.
inline std::recursive_timed_mutex& fork_gate() {
  static auto* const gate = [] {
    static thread_local bool is_held = false;
    const auto open = [] {
      if (is_held) fork_gate().unlock();
    };
    static const pid_t process = ::getpid();
    // A child has no thread of ours to wait for.
    pthread_atfork(
        [] {
          is_held = ::getpid() == process &&
                    fork_gate().try_lock_until(std::chrono::system_clock::now() + std::chrono::seconds(2));
        },
        open, nullptr);
    return new std::recursive_timed_mutex;
  }();
  return *gate;
}

}  // namespace common
