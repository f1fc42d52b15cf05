#pragma once

#include <cstddef>
#include <new>

#include <gpuguard/detail/config.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

/// Room for the state of a scope, whose type only its engine knows.
class scope_room {
 public:
  // NOLINTNEXTLINE(modernize-use-equals-default): that would let value-initialisation clear the storage
  scope_room() noexcept {}

  template <class State, class... Arguments>
  State& make(const Arguments&... arguments) {
    static_assert(sizeof(State) <= sizeof bytes_ && alignof(State) <= alignof(scope_room));
    if constexpr (sizeof...(arguments) == 0)
      return *new (bytes_) State;
    else
      return *new (bytes_) State(arguments...);
  }

  template <class State>
  State& as() {
    return *std::launder(reinterpret_cast<State*>(bytes_));
  }

 private:
  alignas(std::max_align_t)
      std::byte bytes_[256];  // NOLINT(modernize-avoid-c-arrays): <array> is slow to compile
};

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
