// The kernels that this process has launched, each of which is known once.

#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/record/cupti_api.hpp>

namespace pulse {

/// It lasts as long as the process.
struct known_kernel {
  /// As the driver has it, which is mostly mangled.
  std::string name;
  /// It is a library's arithmetic, which waits for nothing and so cannot spin.
  bool always_ends = false;
  std::atomic<std::uint32_t> launches{0};
  /// The one that became known before it.
  const known_kernel* earlier = nullptr;
};

/// The kernel of a launch, from within its callback. Without a symbol it is "a kernel".
known_kernel& kernel_of(const gpuguard::detail::cupti::callback_data& launch);
known_kernel& kernel_named(std::string_view name);

/// Null if there is none yet.
const known_kernel* latest_kernel();

/// Call it when a module is unloaded, as other names may then come to lie at its addresses.
void forget_addresses();

}  // namespace pulse
