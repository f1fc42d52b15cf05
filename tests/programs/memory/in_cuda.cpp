// Planted faults of memory in C++. usage: memory_in_cuda CASE [EDIT], as for in_pytorch.py.

#include <cuda_runtime_api.h>
#include <sys/resource.h>

#include <chrono>
#include <cstddef>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#include <gpuguard/gpuguard.hpp>

namespace {

using namespace std::chrono_literals;

template <class Step>
void train(std::chrono::seconds length, Step step) {
  void* weights = nullptr;
  GPUGUARD_CHECK(cudaMalloc(&weights, std::size_t{1} << 30U));
  for (const auto end = std::chrono::steady_clock::now() + length; std::chrono::steady_clock::now() < end;) {
    const gpuguard::nvtx_range range("step");
    step();
    for (int i = 0; i < 16; ++i) GPUGUARD_CHECK(cudaMemsetAsync(weights, i, std::size_t{1} << 30U));
    GPUGUARD_CHECK(cudaDeviceSynchronize());
  }
}

/// The card fills in about a thousand steps.
void leak(bool is_mended, bool is_in_stream) {
  std::size_t free = 0;
  std::size_t capacity = 0;
  GPUGUARD_CHECK(cudaMemGetInfo(&free, &capacity));
  const std::size_t bytes = capacity / 1000 >> 21U << 21U;
  const gpuguard::watch watch;
  train(is_mended ? 6s : 20s, [&] {
    void* scratch = nullptr;
    if (is_in_stream) {
      GPUGUARD_CHECK(cudaMallocAsync(&scratch, bytes, nullptr));  // stream_leak
    } else {
      GPUGUARD_CHECK(cudaMalloc(&scratch, bytes));  // leak
    }
    if (is_mended) GPUGUARD_CHECK(is_in_stream ? cudaFreeAsync(scratch, nullptr) : cudaFree(scratch));
  });
}

/// The driver does not say how large an array is.
void textures(bool is_mended) {
  const cudaChannelFormatDesc format{32, 0, 0, 0, cudaChannelFormatKindFloat};
  train(6s, [&] {
    cudaArray_t array = nullptr;
    GPUGUARD_CHECK(cudaMallocArray(&array, &format, 2048, 4096));
    if (is_mended) GPUGUARD_CHECK(cudaFreeArray(array));
  });
}

/// It prints the process's resident memory in MiB, after each of ten million allocations.
void churn() {
  for (int round = 0; round < 10; ++round) {
    for (std::size_t i = 0; i < 1'000'000; ++i) {
      void* block = nullptr;
      GPUGUARD_CHECK(cudaMallocAsync(&block, 512 + i % 4096, nullptr));
      GPUGUARD_CHECK(cudaFreeAsync(block, nullptr));
    }
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    std::printf("%ld\n", usage.ru_maxrss / 1024);
  }
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): the program is meant to abort as such programs do
int main(int argc, char** argv) {
  const std::string name = argc > 1 ? argv[1] : "";
  if (name == "leak" || name == "stream_leak") leak(argc > 2, name == "stream_leak");
  if (name == "textures") textures(argc > 2);
  if (name == "churn") churn();
}
