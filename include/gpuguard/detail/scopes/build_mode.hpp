#pragma once

#include <gpuguard/detail/config.hpp>

// Scope types live in an inline namespace named after the build mode, so that files built in different modes
// can be linked together. They share one registry all the same.
#if defined(GPUGUARD_DISABLE)
#define GPUGUARD_DETAIL_SCOPES GPUGUARD_DETAIL_JOIN(GPUGUARD_DETAIL_RELEASE, _scopes_disabled)
#define GPUGUARD_DETAIL_TIMERS 0
#define GPUGUARD_DETAIL_NVTX 0
#elif defined(NVTX_DISABLE)
#define GPUGUARD_DETAIL_SCOPES GPUGUARD_DETAIL_JOIN(GPUGUARD_DETAIL_RELEASE, _scopes_without_nvtx)
#define GPUGUARD_DETAIL_TIMERS 1
#define GPUGUARD_DETAIL_NVTX 0
#else
#define GPUGUARD_DETAIL_SCOPES GPUGUARD_DETAIL_JOIN(GPUGUARD_DETAIL_RELEASE, _scopes)
#define GPUGUARD_DETAIL_TIMERS 1
#define GPUGUARD_DETAIL_NVTX 1
#endif

#if defined(__clang__) && __clang_major__ >= 22 && !defined(__NVCC__)
// Its -Wpedantic objects to __COUNTER__, but __LINE__ would not let two scopes share a line.
#define GPUGUARD_DETAIL_UNIQUE_NAME                                                         \
  _Pragma("clang diagnostic push") _Pragma("clang diagnostic ignored \"-Wc2y-extensions\"") \
      GPUGUARD_DETAIL_JOIN(gpuguard_scope_, __COUNTER__) _Pragma("clang diagnostic pop")
#else
#define GPUGUARD_DETAIL_UNIQUE_NAME GPUGUARD_DETAIL_JOIN(gpuguard_scope_, __COUNTER__)
#endif

#if GPUGUARD_DETAIL_TIMERS
#define GPUGUARD_DETAIL_SCOPE(type, ...) \
  const ::gpuguard::type GPUGUARD_DETAIL_UNIQUE_NAME { __VA_ARGS__ }
#else
// The arguments are still compiled, so they cannot rot or become unused, but never evaluated.
#define GPUGUARD_DETAIL_SCOPE(type, ...) \
  static_cast<void>(false && (static_cast<void>(::gpuguard::type{__VA_ARGS__}), true))
#endif

GPUGUARD_DETAIL_BEGIN_INTERFACE

namespace detail {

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

}  // namespace detail

GPUGUARD_DETAIL_END_INTERFACE
