// What the names of calls and of kernels say about them.

#pragma once

#include <cxxabi.h>

#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

#include <gpuguard/detail/base/terminal_text.hpp>
#include <gpuguard/detail/base/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

enum class call_kind : std::uint8_t {
  other,
  launch,
  copy,
  wait,
  allocate,
  /// It also waits for the whole GPU.
  release,
  read_timer,
  make_context,
  load_module,
  compile,
  /// The profiler's own work.
  recording,
};

/// A call that is not recognised may queue work too.
constexpr bool may_queue_work(call_kind kind) {
  return kind == call_kind::launch || kind == call_kind::copy || kind == call_kind::other;
}

/// These can hold the calling thread up in any step.
constexpr bool may_block(call_kind kind) {
  return kind == call_kind::launch || kind == call_kind::copy || kind == call_kind::wait ||
         kind == call_kind::allocate || kind == call_kind::release;
}

/// These make a context or code ready for its first use.
constexpr bool is_set_up(call_kind kind) {
  return kind == call_kind::make_context || kind == call_kind::load_module || kind == call_kind::compile;
}

/// The names of what is no call. They are the PyTorch profiler's, so its traces need no table of their own.
namespace overhead {
inline constexpr const char* compiler = "Driver Compiler";
inline constexpr const char* module_loading = "Runtime Triggered Module Loading";
inline constexpr const char* function_loading = "Lazy Function Loading";
inline constexpr const char* instrumentation = "Instrumentation";
}  // namespace overhead

inline bool is_any_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return holds(names, name);
}

inline call_kind kind_of_overhead(std::string_view name) {
  if (name == overhead::compiler || contains(name, "(dynamo_timed)")) return call_kind::compile;
  if (name == overhead::module_loading || name == overhead::function_loading) return call_kind::load_module;
  return is_any_of(name, {overhead::instrumentation, "Buffer Flush", "Resource", "Activity Buffer Request"})
             ? call_kind::recording
             : call_kind::other;
}

/// `name` is the runtime's, the driver's or HIP's function, with or without a suffix such as `_v2` or
/// `_ptsz`.
inline call_kind kind_of_call(std::string_view name) {
  if (!starts_with(name, "cu") && !starts_with(name, "hip")) return kind_of_overhead(name);
  name = name.substr(0, name.find('_'));
  name.remove_prefix(starts_with(name, "cuda") ? 4 : (starts_with(name, "cu") ? 2 : 3));

  if (contains(name, "LaunchKernel") || contains(name, "LaunchCooperativeKernel") || name == "GraphLaunch" ||
      starts_with(name, "Memset")) {
    return call_kind::launch;
  }
  if (starts_with(name, "Memcpy")) return call_kind::copy;
  if (is_any_of(name, {"StreamSynchronize", "EventSynchronize", "DeviceSynchronize", "CtxSynchronize"})) {
    return call_kind::wait;
  }
  if (is_any_of(name, {"Free", "FreeHost", "FreeArray", "HostUnregister", "MemFree", "MemFreeHost",
                       "MemHostUnregister", "MemUnmap"})) {
    return call_kind::release;
  }
  if (starts_with(name, "Malloc") || starts_with(name, "MemAlloc") ||
      is_any_of(name, {"HostAlloc", "HostRegister", "MemHostAlloc", "MemHostRegister", "MemCreate", "MemMap",
                       "MemSetAccess", "MemRelease", "MemGetInfo"})) {
    return call_kind::allocate;
  }
  if (name == "EventElapsedTime") return call_kind::read_timer;
  if (name == "CtxCreate" || name == "DevicePrimaryCtxRetain") return call_kind::make_context;
  if (starts_with(name, "ModuleLoad") || starts_with(name, "LibraryLoad")) return call_kind::load_module;
  return is_any_of(name, {"LinkAddData", "LinkAddFile", "LinkComplete"}) ? call_kind::compile
                                                                         : call_kind::other;
}

// What a kernel's name tells. Names come and go, so whatever is not recognised is `other`, and never blamed.

enum class kernel_kind : std::uint8_t {
  other,
  /// A matrix product or convolution that is not known to do without tensor cores.
  matrix,
  matrix_without_tensor_cores,
  /// It turns a convolution into a matrix product, or back.
  unfold,
  layout_change,
  collective,
  optimizer,
};

inline bool is_matrix(kernel_kind kind) {
  return kind == kernel_kind::matrix || kind == kernel_kind::matrix_without_tensor_cores;
}

inline bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    if (contains(text, part)) return true;
  }
  return false;
}

inline bool is_convolution_kernel(std::string_view name) {
  // cuDNN names its attention kernels as it does its convolutions.
  if (contains_any(name, {"sdpa", "flash"})) return false;
  return contains_any(lower_case(name),
                      {"fprop", "dgrad", "wgrad", "convolve", "winograd", "scudnn", "4cudnn_", "6cudnn_"});
}

inline kernel_kind kind_of_kernel(std::string_view full_name) {
  const std::string name = lower_case(full_name);
  if (contains_any(name, {"nccl", "rccl"})) return kernel_kind::collective;
  if (contains_any(name, {"nchwtonhwc", "nhwctonchw", "tensortransformgeneric"}))
    return kernel_kind::layout_change;
  if (contains_any(name,
                   {"im2col_kernel", "col2im_kernel", "col2im_batched", "vol2col_kernel", "vol2im_kernel"})) {
    return kernel_kind::unfold;
  }
  if (contains_any(name, {"multi_tensor_apply", "adam", "sgd", "optimizer"}) &&
      !contains_any(name, {"hadamard", "copy"}))
    return kernel_kind::optimizer;
  // A matrix times a vector waits for memory, and a switch of precision does nothing for doubles.
  if (contains(name, "gemv")) return kernel_kind::other;
  if (contains_any(name, {"f64", "double", "dgemm", "zgemm"})) {
    return contains(name, "gemm") ? kernel_kind::matrix : kernel_kind::other;
  }
  const bool multiplies = contains_any(name, {"gemm", "nvjet", "xmma"}) || is_convolution_kernel(name);
  if (!multiplies) return kernel_kind::other;
  return contains_any(name, {"ffma", "simt", "sgemm", "scudnn", "dgrad_engine", "wgrad_alg"})
             ? kernel_kind::matrix_without_tensor_cores
             : kernel_kind::matrix;
}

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

/// It drops the prefixes that many kernels' names share.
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
