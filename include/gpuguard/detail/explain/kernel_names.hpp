// Kernels' names, as people can read them.

#pragma once

#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/explain/kernel_kinds.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline std::string demangled(const std::string& name) {
  const std::unique_ptr<char, void (*)(void*)> plain(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), [](void* text) { std::free(text); });
  return plain ? plain.get() : name;
}

/// The C++ library refuses to demangle very long names. Each identifier in one follows its length.
inline std::string identifiers_in(std::string_view mangled) {
  std::string text;
  while (!mangled.empty()) {
    const std::size_t digits = std::min(mangled.find_first_not_of("0123456789"), mangled.size());
    const std::size_t length = parse_integer<std::size_t>(mangled.substr(0, digits)).value_or(0);
    mangled.remove_prefix(std::max<std::size_t>(digits, 1));
    // A number that ends in E or _ is a template's argument or a reference to an earlier name.
    if (length < 2 || length > mangled.size() || mangled.front() == 'E' || mangled.front() == '_') continue;
    append_item(text, mangled.substr(0, length), " ");
    mangled.remove_prefix(length);
  }
  return text;
}

/// It drops the prefixes that many kernels' names share.
inline std::string plain_kernel_name(std::string_view name) {
  std::string text = starts_with(name, "_Z") ? demangled(std::string(name)) : std::string(name);
  if (starts_with(text, "_Z")) return identifiers_in(text);
  text = replace_all(replace_all(text, "(anonymous namespace)::", ""), "at::native::", "");
  if (starts_with(text, "void ")) text.erase(0, 5);
  // CUTLASS runs each of its kernels through one of a few templates.
  const std::size_t open = text.find('<');
  const std::string_view outer = std::string_view(text).substr(0, open);
  if (open == std::string::npos || !starts_with(outer, "cutlass") ||
      !(contains(outer, "::Kernel") || ends_with(outer, "::device_kernel")))
    return text;
  return std::string(trim(std::string_view(text).substr(0, text.find(">(")).substr(open + 1)));
}

/// Templates such as PyTorch's elementwise kernel are told apart by a name deep in their arguments. So a long
/// name keeps each identifier once, less those that only pass a function on.
inline std::string short_kernel_name(std::string_view name) {
  constexpr std::size_t longest = 100;
  std::string plain = plain_kernel_name(name);
  // cuBLAS and cuDNN end their names alike.
  if (plain.size() > longest) plain = plain.substr(0, plain.find("_execute_"));
  const std::size_t open = plain.find('<');
  if (plain.size() <= longest || open == std::string::npos) return shortened(plain, longest);
  std::vector<std::string> kept;
  for (const std::string& word : split(std::string_view(plain).substr(open), "<>(){}[],:&*# ")) {
    const bool says_nothing = word.size() < 4 || word.find_first_of("0123456789") == 0 ||
                              starts_with(word, "gpu_kernel") || starts_with(word, "TensorIterator") ||
                              contains(word, "OffsetCalculator") || contains(plain.substr(0, open), word) ||
                              is_any_of(word, {"lambda", "operator", "const", "void", "array", "char",
                                               "unsigned", "true", "false", "bool", "detail", "memory",
                                               "native", "binary_internal", "cutlass", "cute", "tuple"});
    if (!says_nothing && !holds(kept, word)) kept.push_back(word);
  }
  return shortened(cat(plain.substr(0, open), "<", join(kept), ">"), longest);
}

/// The operator that a kernel stands for, such as "gelu backward", where no framework has named it.
inline std::string operator_of_kernel(std::string_view name) {
  const kernel_traits traits = traits_of_kernel(name);
  if (traits.kind == kernel_kind::product || traits.kind == kernel_kind::light_product)
    return "matrix product";
  if (traits.kind == kernel_kind::convolution) return "convolution";
  if (traits.kind == kernel_kind::attention) return "fused attention";
  const std::string plain = plain_kernel_name(name);
  const std::string outer = plain.substr(0, plain.find_first_of("<("));
  const bool passes_on = contains_any(outer, {"elementwise_kernel", "reduce_kernel", "multi_tensor_apply"});
  const bool is_cupys = starts_with(outer, "cupy_");
  if (!passes_on && !is_cupys && !traits.is_generated) return shortened(outer.empty() ? plain : outer, 100);
  // PyTorch's templates have their function among their arguments, and CuPy's types follow two underscores.
  const std::string named =
      passes_on ? plain.substr(outer.size()) : outer.substr(0, is_cupys ? outer.find("__") : outer.size());
  for (const std::string& identifier : split(named, "<>(){}[],:&*# ")) {
    if (contains_any(identifier, {"gpu_kernel", "Metadata", "UnaryFunctor", "BinaryFunctor", "ReduceOp",
                                  "func_wrapper", "binary_internal", "TensorIterator", "Float", "Half"}))
      continue;
    std::vector<std::string> words = words_of(replace_all(identifier, "CUDA", "_"));
    stdx::erase_if(words, [](const std::string& word) {
      return word.size() < 2 ||
             is_any_of(word, {"kernel", "impl", "functor", "cuda", "ops",    "op",     "float",
                              "double", "long", "int",     "bool", "direct", "launch", "on",
                              "self",   "at",   "cupy",    "cub",  "pass",   "triton", "poi",
                              "per",    "red",  "fused",   "loop", "input",  "fusion", "wrapped"});
    });
    if (!words.empty()) return shortened(join(words, " "), 80) + (traits.is_generated ? " (fused)" : "");
  }
  return traits.is_generated ? "fused rows" : shortened(outer, 100);
}

GPUGUARD_DETAIL_END_INTERNAL
