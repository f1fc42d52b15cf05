#pragma once

#include <gpuguard/detail/config.hpp>

// Scope types live in an inline namespace named after the build mode, so that files built in different modes
// can be linked together. They share one registry all the same.
#if defined(GPUGUARD_DISABLE)
#define GPUGUARD_DETAIL_MODE scopes_disabled
#define GPUGUARD_DETAIL_TIMERS 0
#define GPUGUARD_DETAIL_NVTX 0
#elif defined(NVTX_DISABLE)
#define GPUGUARD_DETAIL_MODE scopes_without_nvtx
#define GPUGUARD_DETAIL_TIMERS 1
#define GPUGUARD_DETAIL_NVTX 0
#else
#define GPUGUARD_DETAIL_MODE scopes
#define GPUGUARD_DETAIL_TIMERS 1
#define GPUGUARD_DETAIL_NVTX 1
#endif

#define GPUGUARD_DETAIL_NVTX_MODE GPUGUARD_DETAIL_JOIN(nvtx_, GPUGUARD_DETAIL_NVTX)

#if GPUGUARD_DETAIL_TIMERS
#define GPUGUARD_DETAIL_SCOPE(type, ...) \
  const ::gpuguard::type GPUGUARD_DETAIL_UNIQUE_NAME { __VA_ARGS__ }
#else
// The arguments are still compiled, so they cannot rot or become unused, but never evaluated.
#define GPUGUARD_DETAIL_SCOPE(type, ...) \
  static_cast<void>(false && (static_cast<void>(::gpuguard::type{__VA_ARGS__}), true))
#endif

namespace gpuguard { inline namespace v1 { namespace detail {

/// Scopes must end in the reverse order of their start, which only automatic storage guarantees.
class stack_only {
 public:
  stack_only(const stack_only&) = delete;
  stack_only& operator=(const stack_only&) = delete;
  static void* operator new(decltype(sizeof 0)) = delete;
  static void* operator new[](decltype(sizeof 0)) = delete;

 protected:
  stack_only() = default;
  ~stack_only() = default;
};

}}}  // namespace gpuguard::v1::detail
