#pragma once

#if __cplusplus < 201703L
#error "gpuguard needs C++17 or later: compile with -std=c++17"
#endif

#ifndef __linux__
#error "gpuguard supports Linux (WSL2 included) only"
#endif

// It also defines the macros that tell which standard library this is.
#include <cstddef>

#include <gpuguard/core/version.hpp>

#define GPUGUARD_DETAIL_PASTE(a, b) a##b
#define GPUGUARD_DETAIL_JOIN(a, b) GPUGUARD_DETAIL_PASTE(a, b)
#define GPUGUARD_DETAIL_QUOTE(text) #text
#define GPUGUARD_DETAIL_TEXT(macro) GPUGUARD_DETAIL_QUOTE(macro)

// For code and static variables that must belong to one module. The loader would otherwise share them between
// plugins, even under RTLD_LOCAL.
#define GPUGUARD_DETAIL_PER_MODULE __attribute__((visibility("hidden")))

// The linker keeps one copy of each inline function, so code that differs between files needs names that
// differ. Each header therefore opens one of three inline namespaces, named after what its code depends on.

// 1. GPUGUARD_DETAIL_RELEASE, such as v0_2_0: types. Files that agree on it agree on every layout.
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

// 2. GPUGUARD_DETAIL_BUILD: inline code, which differs under -fno-exceptions. A public class must stay one
// type for both kinds of file, so its members that throw are told apart by GPUGUARD_DETAIL_THROWS instead.
#ifdef __cpp_exceptions
#define GPUGUARD_DETAIL_BUILD GPUGUARD_DETAIL_RELEASE
#define GPUGUARD_DETAIL_THROWS
#else
#define GPUGUARD_DETAIL_BUILD GPUGUARD_DETAIL_JOIN(GPUGUARD_DETAIL_RELEASE, _no_exceptions)
#define GPUGUARD_DETAIL_THROWS __attribute__((abi_tag("no_exceptions")))
#if defined(__NVCC__) && defined(__CUDACC__)
// nvcc takes the tag on a class template's member template for a repeat of itself.
#pragma nv_diag_suppress 2648
#endif
#endif

// 3. GPUGUARD_DETAIL_LINKED: functions whose bodies are in a file named *_impl.hpp. In compiled mode its name
// puts the fix into the linker's error, which a shared library gets too: it cannot borrow another's code.
#if defined(GPUGUARD_COMPILED) || defined(GPUGUARD_IMPLEMENTATION)
#define GPUGUARD_DETAIL_COMPILED 1
#define GPUGUARD_DETAIL_HEADER_ONLY 0
#define GPUGUARD_DETAIL_LINKED                                                               \
  GPUGUARD_DETAIL_JOIN(GPUGUARD_DETAIL_RELEASE, _define_GPUGUARD_IMPLEMENTATION_in_one_file) \
  GPUGUARD_DETAIL_PER_MODULE
#define GPUGUARD_DETAIL_INLINE
#else
#define GPUGUARD_DETAIL_COMPILED 0
#define GPUGUARD_DETAIL_HEADER_ONLY 1
#define GPUGUARD_DETAIL_LINKED GPUGUARD_DETAIL_BUILD GPUGUARD_DETAIL_PER_MODULE
#define GPUGUARD_DETAIL_INLINE inline
#endif

// `v1` is the same in every release, and holds the exceptions and what they carry: a module of one release
// can catch another's. Never change the layout of a type in it.
namespace gpuguard { inline namespace v1 {
using namespace ::gpuguard;
}}  // namespace gpuguard::v1
