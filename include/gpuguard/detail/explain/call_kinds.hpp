#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include <gpuguard/detail/text/text.hpp>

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

/// Of the runtime's, the driver's or HIP's function, with or without a suffix such as `_v2` or `_ptsz`.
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

GPUGUARD_DETAIL_END_INTERNAL
