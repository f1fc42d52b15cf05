#pragma once

#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>

#include <gpuguard/detail/text/text.hpp>
#include <gpuguard/detail/text/unicode.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline std::string demangled(const std::string& name) {
  const std::unique_ptr<char, void (*)(void*)> plain(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), [](void* text) { std::free(text); });
  return plain ? plain.get() : name;
}

inline std::string shortened(const std::string& text, std::size_t longest) {
  if (text.size() <= longest) return text;
  std::string_view rest = text;
  while (text.size() - rest.size() < longest - 3) take_character(rest);
  return text.substr(0, text.size() - rest.size()) + "...";
}

/// Without what many kernels' names begin with.
inline std::string plain_kernel_name(std::string_view name) {
  std::string text =
      replace_all(replace_all(std::string(name), "(anonymous namespace)::", ""), "at::native::", "");
  if (starts_with(text, "void ")) text.erase(0, 5);
  // CUTLASS runs each of its kernels through one of a few templates.
  const std::size_t open = text.find('<');
  const std::string_view outer = std::string_view(text).substr(0, open);
  if (open == std::string::npos || !starts_with(outer, "cutlass") ||
      !(contains(outer, "::Kernel") || ends_with(outer, "::device_kernel")))
    return text;
  return std::string(trim(std::string_view(text).substr(0, text.find(">(")).substr(open + 1)));
}

inline std::string short_kernel_name(std::string_view name) { return shortened(plain_kernel_name(name), 80); }

GPUGUARD_DETAIL_END_INTERNAL
