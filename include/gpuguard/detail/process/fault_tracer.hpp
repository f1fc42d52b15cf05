#pragma once

#include <atomic>
#include <string>

#include <gpuguard/detail/facts/driver_codes.hpp>
#include <gpuguard/detail/process/process_state.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// How an error learns where on the GPU a fault struck. A watch with `hang_after` sets it.
struct fault_tracer {
  static constexpr const char* shared_name = "fault tracer";
  std::atomic<std::string (*)(int code)> trace{nullptr};
};

/// What to add to the message for a CUDA error; mostly nothing.
inline std::string fault_remark(int code) {
  const auto trace = cu::is_lasting(code) ? shared_until_fork<fault_tracer>().trace.load() : nullptr;
  return trace != nullptr ? trace(code) : "";
}

GPUGUARD_DETAIL_END_INTERNAL
