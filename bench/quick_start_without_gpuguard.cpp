// examples/quick_start.cpp in plain CUDA: the baseline for its compile time.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdio>

int main() {
  constexpr std::size_t count = 1 << 24;
  float* batch = nullptr;
  float* on_gpu = nullptr;
  if (cudaMallocHost(reinterpret_cast<void**>(&batch), count * sizeof(float)) != cudaSuccess) return 1;
  for (std::size_t i = 0; i < count; ++i) batch[i] = 1.0F;
  if (cudaMalloc(reinterpret_cast<void**>(&on_gpu), count * sizeof(float)) != cudaSuccess) return 1;
  cudaEvent_t start = nullptr;
  cudaEvent_t stop = nullptr;
  cudaEventCreate(&start);
  cudaEventCreate(&stop);
  for (int step = 0; step < 10; ++step) {
    cudaEventRecord(start);
    cudaMemcpyAsync(on_gpu, batch, count * sizeof(float), cudaMemcpyHostToDevice);
    cudaEventRecord(stop);
    cudaEventSynchronize(stop);
    float milliseconds = 0;
    cudaEventElapsedTime(&milliseconds, start, stop);
    std::printf("upload: %.3f ms\n", milliseconds);
  }
}
