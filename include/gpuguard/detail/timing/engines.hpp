#pragma once

#include <cstddef>
#include <new>

#include <gpuguard/detail/timing/build_mode.hpp>
#include <gpuguard/timing/scope_options.hpp>

// A scope type does its work through an engine, which this directory only declares. Engines are templates, so
// that a file which has their definitions inlines them, and one which has not links to those of another file.

namespace gpuguard { inline namespace v1 { namespace detail {

/// Every engine's argument, which puts the fix into the linker's error.
struct put_GPUGUARD_DEFINE_SCOPES_in_one_file;  // NOLINT(readability-identifier-naming)
using engine_tag = put_GPUGUARD_DEFINE_SCOPES_in_one_file;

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

}}}  // namespace gpuguard::v1::detail
