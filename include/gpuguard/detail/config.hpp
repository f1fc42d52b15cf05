#pragma once

#if __cplusplus < 201703L
#error "gpuguard needs C++17 or later: compile with -std=c++17"
#endif

#ifndef __linux__
#error "gpuguard supports Linux (WSL2 included) only"
#endif

// Marks every function that throws or catches, directly or through another. Without exceptions it gets a
// symbol of its own, so that link order cannot hand one mode's body to the other mode's files.
#ifdef __cpp_exceptions
#define GPUGUARD_DETAIL_RAISES
#else
#define GPUGUARD_DETAIL_RAISES __attribute__((abi_tag("no_exceptions")))
#if defined(__NVCC__) && defined(__CUDACC__)
// nvcc takes the tag on a class template's member template for a repeat of itself.
#pragma nv_diag_suppress 2648
#endif
#endif

// For functions whose static variables must belong to one module. GCC would otherwise merge them across
// plugins, even under RTLD_LOCAL, and between modules that disagree on the layout behind them.
#define GPUGUARD_DETAIL_PER_MODULE __attribute__((visibility("hidden")))

#define GPUGUARD_DETAIL_PASTE(a, b) a##b
#define GPUGUARD_DETAIL_JOIN(a, b) GPUGUARD_DETAIL_PASTE(a, b)
#if defined(__clang__) && __clang_major__ >= 22 && !defined(__NVCC__)
// Its -Wpedantic objects to __COUNTER__, but __LINE__ would not let two scopes share a line.
#define GPUGUARD_DETAIL_UNIQUE_NAME                                                         \
  _Pragma("clang diagnostic push") _Pragma("clang diagnostic ignored \"-Wc2y-extensions\"") \
      GPUGUARD_DETAIL_JOIN(gpuguard_scope_, __COUNTER__) _Pragma("clang diagnostic pop")
#else
#define GPUGUARD_DETAIL_UNIQUE_NAME GPUGUARD_DETAIL_JOIN(gpuguard_scope_, __COUNTER__)
#endif
