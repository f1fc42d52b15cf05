// The version, and the macros that choose the mode and the namespaces.

#pragma once

// A compiler goes on after #error, with thousands of further errors. A header that does not exist stops it.
#if !defined(__cplusplus)
#error "gpuguard is a C++ library: include it from a .cpp or .cu file, or use `gpuguard run` on a C program"
#include <stopping_because_of_the_error_above>
#elif __cplusplus < 201703L
#error "gpuguard needs C++17 or later: compile with -std=c++17"
#include <stopping_because_of_the_error_above>
#elif !defined(__linux__)
#error "gpuguard supports Linux (WSL2 included) only"
#include <stopping_because_of_the_error_above>
#endif

// This header also defines the macros that tell which standard library this is.
#include <cstddef>

// The build reads the project's version from these lines.
#define GPUGUARD_VERSION_MAJOR 0
#define GPUGUARD_VERSION_MINOR 9
#define GPUGUARD_VERSION_PATCH 1

#define GPUGUARD_VERSION \
  (GPUGUARD_VERSION_MAJOR * 10000 + GPUGUARD_VERSION_MINOR * 100 + GPUGUARD_VERSION_PATCH)

#define GPUGUARD_DETAIL_PASTE(a, b) a##b
#define GPUGUARD_DETAIL_JOIN(a, b) GPUGUARD_DETAIL_PASTE(a, b)
#define GPUGUARD_DETAIL_QUOTE(text) #text
#define GPUGUARD_DETAIL_TEXT(macro) GPUGUARD_DETAIL_QUOTE(macro)

// This marks code and static variables that must belong to one module. The loader would otherwise share them
// between plugins, even under RTLD_LOCAL.
#define GPUGUARD_DETAIL_PER_MODULE __attribute__((visibility("hidden")))

// Between two launches, a framework drives our code out of the CPU's nearest cache and its branch predictor.
// So what runs for each launch or tensor is laid out as one straight line, and this marks what leaves it.
#define GPUGUARD_DETAIL_RARELY(condition) (__builtin_expect(static_cast<long>(condition), 0) != 0)

// The linker keeps one copy of each inline function, so code that differs between files needs names that
// differ. The macros below put each such difference into the names.

// The release and the standard library, such as v0_4_0. Files that agree on this name agree on every layout.
#if defined(_LIBCPP_VERSION)
#define GPUGUARD_DETAIL_V libcxx_v
#elif defined(_GLIBCXX_DEBUG) && !_GLIBCXX_USE_CXX11_ABI
#define GPUGUARD_DETAIL_V glibcxx_debug_old_abi_v
#elif defined(_GLIBCXX_DEBUG)
#define GPUGUARD_DETAIL_V glibcxx_debug_v
#elif !_GLIBCXX_USE_CXX11_ABI
#define GPUGUARD_DETAIL_V glibcxx_old_abi_v
#else
#define GPUGUARD_DETAIL_V v
#endif
#define GPUGUARD_DETAIL_PASTE_RELEASE(v, major, minor, patch) v##major##_##minor##_##patch
#define GPUGUARD_DETAIL_NAME_RELEASE(...) GPUGUARD_DETAIL_PASTE_RELEASE(__VA_ARGS__)
#define GPUGUARD_DETAIL_RELEASE                                                                   \
  GPUGUARD_DETAIL_NAME_RELEASE(GPUGUARD_DETAIL_V, GPUGUARD_VERSION_MAJOR, GPUGUARD_VERSION_MINOR, \
                               GPUGUARD_VERSION_PATCH)

// Code differs under -fno-exceptions. Internal code has a namespace for that. A public class must stay one
// type for both kinds of file, so each inline function of the interface that can throw carries a tag instead.
#ifdef __cpp_exceptions
#define GPUGUARD_DETAIL_BUILD with_exceptions
#define GPUGUARD_DETAIL_THROWS
#else
#define GPUGUARD_DETAIL_BUILD no_exceptions
#define GPUGUARD_DETAIL_THROWS __attribute__((abi_tag("no_exceptions")))
#if defined(__NVCC__) && defined(__CUDACC__)
// nvcc takes the tag on a class template's member template for a repeat of itself.
#pragma nv_diag_suppress 2648
#endif
#endif

// A function of the interface whose body is in an impl.hpp is declared with GPUGUARD_DETAIL_API and defined
// with GPUGUARD_DETAIL_INLINE. In compiled mode its tag puts the fix into the linker's error. A shared
// library gets that error too, because it cannot borrow another module's code.
#if defined(GPUGUARD_COMPILED) || defined(GPUGUARD_IMPLEMENTATION)
#define GPUGUARD_DETAIL_COMPILED 1
#define GPUGUARD_DETAIL_API \
  GPUGUARD_DETAIL_PER_MODULE __attribute__((abi_tag("define_GPUGUARD_IMPLEMENTATION_in_one_file")))
#define GPUGUARD_DETAIL_INLINE GPUGUARD_DETAIL_API
#else
#define GPUGUARD_DETAIL_COMPILED 0
#define GPUGUARD_DETAIL_API GPUGUARD_DETAIL_PER_MODULE GPUGUARD_DETAIL_THROWS
#define GPUGUARD_DETAIL_INLINE GPUGUARD_DETAIL_API inline
#endif

// nvcc reads a file once more for each GPU architecture. That pass needs none of the definitions, and would
// spend seconds on them.
#if !GPUGUARD_DETAIL_COMPILED && defined(__NVCC__) && defined(__CUDA_ARCH__)
#define GPUGUARD_DETAIL_DEVICE_PASS 1
#else
#define GPUGUARD_DETAIL_DEVICE_PASS 0
#endif
#define GPUGUARD_DETAIL_HEADER_ONLY (!GPUGUARD_DETAIL_COMPILED && !GPUGUARD_DETAIL_DEVICE_PASS)

// The headers outside detail/ use the first pair, as does whatever they name or declare. All other code
// uses the second pair.
// clang-format off
#define GPUGUARD_DETAIL_BEGIN_INTERFACE namespace gpuguard { inline namespace GPUGUARD_DETAIL_RELEASE {
#define GPUGUARD_DETAIL_END_INTERFACE }}
#define GPUGUARD_DETAIL_BEGIN_INTERNAL \
  GPUGUARD_DETAIL_BEGIN_INTERFACE namespace detail { inline namespace GPUGUARD_DETAIL_BUILD {
#define GPUGUARD_DETAIL_END_INTERNAL }} GPUGUARD_DETAIL_END_INTERFACE
// clang-format on
