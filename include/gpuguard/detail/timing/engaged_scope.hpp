#pragma once

#include <array>
#include <cstddef>
#include <new>
#include <utility>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Room for a timer's state, which exists only while timing is on. Unlike std::optional it is never cleared,
/// and keeps the state's destructor out of line, where GCC does not mistake it for a use of uninitialised
/// memory.
template <class State>
class engaged_scope {
 public:
  // NOLINTNEXTLINE(modernize-use-equals-default): that would let value-initialisation clear the storage
  engaged_scope() noexcept {}
  engaged_scope(const engaged_scope&) = delete;
  engaged_scope& operator=(const engaged_scope&) = delete;
  /// The owner must have reset it: a second test here would be paid by every timer that is switched off.
  ~engaged_scope() = default;

  template <class... Arguments>
  void emplace(Arguments&&... arguments) {
    state_ = new (storage_.data()) State(std::forward<Arguments>(arguments)...);
  }

  void reset() {
    if (state_ != nullptr) destroy(std::exchange(state_, nullptr));
  }

  explicit operator bool() const { return state_ != nullptr; }
  State* operator->() const { return state_; }

 private:
  __attribute__((noinline)) static void destroy(State* state) { state->~State(); }

  State* state_ = nullptr;
  alignas(State) std::array<std::byte, sizeof(State)> storage_;
};

GPUGUARD_DETAIL_END_INTERNAL
