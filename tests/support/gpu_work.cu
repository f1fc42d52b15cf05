#include <gpuguard/memory.hpp>

#include "support/gpu_work.hpp"

namespace support {
namespace {

__device__ long long nanoseconds_now() {
  long long now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// One kernel for both uses: loading a second one lazily could wait for a stream that the first has stalled.
__global__ void wait_kernel(long long nanoseconds, volatile gate_signals* signals) {
  const long long end = nanoseconds_now() + nanoseconds;
  while (nanoseconds_now() < end) {
    if (signals != nullptr && signals->open != 0) return;
  }
  if (signals != nullptr) signals->gave_up = 1;
}

__global__ void trap_kernel() { asm volatile("trap;"); }

void launch(cudaStream_t stream, std::chrono::nanoseconds time, gate_signals* signals) {
  wait_kernel<<<1, 1, 0, stream>>>(time.count(), signals);
  GPUGUARD_CHECK(cudaGetLastError());
}

}  // namespace

void keep_busy(cudaStream_t stream, std::chrono::nanoseconds time) { launch(stream, time, nullptr); }

void crash(cudaStream_t stream) {
  cudaFuncAttributes loaded{};
  GPUGUARD_CHECK(cudaFuncGetAttributes(&loaded, trap_kernel));
  keep_busy(stream, std::chrono::milliseconds(100));
  trap_kernel<<<1, 1, 0, stream>>>();
}

void stall_until_open(cudaStream_t stream, gate_signals* signals) { launch(stream, gate_patience, signals); }

}  // namespace support
