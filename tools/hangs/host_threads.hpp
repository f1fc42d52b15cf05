#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <gpuguard/explain.hpp>
#include <gpuguard/watch.hpp>
#include <gpuguard/detail/explain/kinds.hpp>
#include <gpuguard/detail/record/python_frames.hpp>
#include <gpuguard/detail/watch/progress_rules.hpp>
#include <gpuguard/detail/watch/scope_follower.hpp>

namespace hangs {

struct cuda_function {
  std::string name;
  gpuguard::detail::call_kind kind = gpuguard::detail::call_kind::other;
};

/// The threads that have called CUDA, and where they are.
class host_threads {
 public:
  host_threads();

  /// These three are for the calling thread. The driver's calls have `level` 1, as they lie within the
  /// runtime's.
  void enter(std::size_t level, const cuda_function* function);
  void leave(std::size_t level);
  [[nodiscard]] gpuguard::detail::thread_place own_place();

  [[nodiscard]] bool is_any_waiting() const;

  /// These two are for one thread, which calls the first once an `awake_clock::tick`. It returns for how long
  /// the oldest call has lasted.
  std::chrono::milliseconds time_calls();
  /// A call that has lasted less than `least_call` is left out. C++ sources are still offsets. It may take a
  /// few tenths of a second.
  [[nodiscard]] std::vector<gpuguard::detail::thread_place> places(
      std::chrono::milliseconds least_call) const;

 private:
  struct alignas(64) entry {
    std::atomic<std::uint32_t> id{0};
    std::array<std::atomic<const cuda_function*>, 2> calls{};
    std::atomic<const std::byte*> python{nullptr};
    /// Cleared whenever the thread is in no call, so that many short calls do not look like one long one.
    std::atomic<bool> is_call_timed{false};
    std::chrono::milliseconds call_began{0};
    std::atomic<unsigned> calls_made{0};

    /// The outer one, which the user knows. Null if it is in none.
    [[nodiscard]] const cuda_function* call() const {
      return calls[0] != nullptr ? calls[0].load() : calls[1].load();
    }
  };

  entry* take_entry();
  entry* own_entry();
  [[nodiscard]] gpuguard::detail::thread_place place_of(const entry& thread) const;

  std::array<entry, 256> entries_;
  gpuguard::detail::awake_clock clock_;
  const gpuguard::detail::python_runtime python_;
};

}  // namespace hangs
