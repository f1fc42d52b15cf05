// The stand-in driver: calls that fail, and calls that never return.

#include <atomic>
#include <cstring>
#include <thread>

#include "stand_in/simulation.hpp"

namespace stand_in {
namespace {

std::atomic<long> calls_until_failure{-1};
std::atomic<bool> failure_lasts{false};
std::atomic<const char*> stalled_function{""};
std::atomic<int> waiting_calls{0};

}  // namespace

void fail_after(long calls, bool lasting) {
  failure_lasts = lasting;
  calls_until_failure = calls;
}

bool stop_failing() { return calls_until_failure.exchange(-1) < 0; }

CUresult injected_failure(bool needs_the_gpu) {
  const bool is_armed = calls_until_failure.load(std::memory_order_relaxed) >= 0;
  const bool is_due = is_armed && calls_until_failure.fetch_sub(1) == 0;
  if (is_due && !failure_lasts) return CUDA_ERROR_UNKNOWN;
  if (!is_due && !needs_the_gpu) return CUDA_SUCCESS;
  const api_call gpu;
  if (is_due) gpu->contexts.front().faulted = true;
  const bool faulted = needs_the_gpu && running_context() != nullptr && running_context()->faulted;
  return faulted ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

void stall(const char* function) { stalled_function = function; }
int stalled_calls() { return waiting_calls; }

void wait_if_stalled(const char* function) {
  if (std::strcmp(stalled_function, function) != 0) return;
  ++waiting_calls;
  while (std::strcmp(stalled_function, function) == 0)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  --waiting_calls;
}

}  // namespace stand_in

/// Like the real driver, it serves only the first copy of CUPTI that asks.
extern "C" bool stand_in_attach_tool(const void* tool) {
  static const void* const first = tool;
  return tool == first;
}

/// These two are for the stand-in CUPTI, whose work goes on the default stream of the first GPU.
extern "C" CUcontext stand_in_occupy(std::uint64_t nanoseconds) {
  CUcontext context = nullptr;
  if (stand_in::running_context() == nullptr && cuInit(0) == CUDA_SUCCESS &&
      cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS)
    cuCtxPushCurrent(context);
  const stand_in::api_call gpu;
  stand_in::enqueue(*gpu.resolve(nullptr), stand_in::taking(std::chrono::nanoseconds(nanoseconds)));
  return stand_in::running_context();
}

extern "C" void stand_in_set_state(bool is_capturing, bool has_faulted) {
  const stand_in::api_call gpu;
  gpu.resolve(nullptr)->capture = is_capturing ? std::make_unique<CUgraph_st>() : nullptr;
  stand_in::running_context()->faulted = has_faulted;
}
