// The driver's functions that take or give back a GPU's memory, and what their arguments say.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include <gpuguard/detail/explain/kinds.hpp>
#include <gpuguard/detail/record/cupti_api.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

enum class memory_call : std::uint8_t {
  none,
  allocate,
  allocate_in_stream,
  allocate_rows,
  /// It makes a handle, which is mapped later.
  create,
  release,
  /// It ends a context, with all its memory.
  reset,
  /// It takes memory of which it tells nothing, so only its failure matters.
  may_fail,
};

/// `name` has no suffix such as `_v2`.
inline memory_call memory_call_of(std::string_view name) {
  if (name == "cuMemAlloc") return memory_call::allocate;
  if (is_any_of(name, {"cuMemAllocAsync", "cuMemAllocFromPoolAsync"})) return memory_call::allocate_in_stream;
  if (name == "cuMemAllocPitch") return memory_call::allocate_rows;
  if (name == "cuMemCreate") return memory_call::create;
  if (is_any_of(name, {"cuMemFree", "cuMemFreeAsync", "cuMemRelease"})) return memory_call::release;
  if (is_any_of(name, {"cuDevicePrimaryCtxReset", "cuCtxDestroy"})) return memory_call::reset;
  return starts_with_any(name, {"cuDevicePrimaryCtxRetain", "cuCtxCreate", "cuModuleLoad", "cuLibraryLoad",
                                "cuGraphInstantiate", "cuArrayCreate", "cuArray3DCreate"})
             ? memory_call::may_fail
             : memory_call::none;
}

struct driver_block {
  /// Its address or its handle; 0 if the call has failed.
  std::uintptr_t key = 0;
  /// 0 for memory that is not a GPU's.
  std::uint64_t bytes = 0;
  /// It is empty for the current context's.
  std::optional<std::uint32_t> gpu = {};
};

/// CUPTI lays the arguments out as a structure. All that are read here are as wide as a pointer.
template <class Value>
Value argument_of(const cupti::callback_data& call, std::size_t place) {
  return cupti::read<Value>(static_cast<const std::uintptr_t*>(call.functionParams) + place);
}

/// It is for the end of a call. Of one that has failed, it tells what was asked for.
inline driver_block allocated_by(memory_call kind, const cupti::callback_data& call) {
  if (kind > memory_call::create || call.functionParams == nullptr) return {};
  const bool has_failed = cupti::has_failed(call);
  driver_block block{has_failed ? 0 : *argument_of<const std::uintptr_t*>(call, 0),
                     argument_of<std::size_t>(call, 1)};
  if (kind == memory_call::allocate_rows)
    block.bytes =
        (has_failed ? argument_of<std::size_t>(call, 2) : *argument_of<const std::size_t*>(call, 1)) *
        argument_of<std::size_t>(call, 3);
  if (kind == memory_call::create) {
    const auto place = cupti::read<cupti::allocation_place>(argument_of<const void*>(call, 2));
    block.gpu = place.id;
    if (place.type != cupti::on_device) block.bytes = 0;
  }
  return block;
}

GPUGUARD_DETAIL_END_INTERNAL
