// Loops in plain CUDA, each with one fault or without it.

#include <cuda_runtime_api.h>

#include <cstdlib>
#include <random>
#include <string>
#include <vector>

#include "harness.hpp"

namespace {

constexpr int layers = 24;
constexpr int large = 1 << 24;
constexpr int small = 1 << 12;

__global__ void activate(float* values, int count, float scale) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < count) values[i] = tanhf(values[i] * scale);
}

__global__ void descend(float* values, int count) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < count) values[i] -= 1e-3F * values[i];
}

float* pinned(int count) {
  void* values = nullptr;
  cudaMallocHost(&values, count * sizeof(float));
  return static_cast<float*>(values);
}

void compute(
    float* values, int count, cudaStream_t stream = nullptr, const step_function& after_layer = [] {}) {
  for (int layer = 0; layer < layers; ++layer) {
    activate<<<count / 256, 256, 0, stream>>>(values, count, 1.01F);
    after_layer();
  }
  descend<<<count / 256, 256, 0, stream>>>(values, count);
}

void draw_batch(float* batch, int count) {
  thread_local std::minstd_rand random;
  for (int i = 0; i < count; ++i) batch[i] = std::uniform_real_distribution<float>()(random);
}

step_function input_stall(bool faulty) {
  constexpr int count = 1 << 17;
  return [=, values = on_gpu(large), batches = pinned(2 * count), turn = 0]() mutable {
    float* now = batches + count * (turn++ % 2);
    if (faulty) draw_batch(now, count);
    cudaMemcpyAsync(values, now, count * sizeof(float), cudaMemcpyHostToDevice);
    compute(values, large);
    if (!faulty) draw_batch(batches + count * (turn % 2), count);
    cudaStreamSynchronize(nullptr);
  };
}

step_function launch_bound(bool faulty) {
  cudaStream_t stream = nullptr;
  cudaStreamCreate(&stream);
  const auto step = [stream, values = on_gpu(small)] { compute(values, small, stream); };
  if (faulty) return step;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  step();
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&replay, graph, 0);
  return [=] { cudaGraphLaunch(replay, stream); };
}

void check_layer(const float* values) {
  float first = 0;
  cudaMemcpy(&first, values, sizeof first, cudaMemcpyDeviceToHost);
  if (first > 1) std::abort();
}

step_function host_sync(bool faulty) {
  return [=, values = on_gpu(large / 2)] {
    compute(values, large / 2, nullptr, [=] {
      if (faulty) check_layer(values);
    });
  };
}

step_function pageable_copy(bool faulty) {
  constexpr int count = large / 4;
  return [values = on_gpu(large), ordinary = std::vector<float>(count, 0.5F),
          locked = faulty ? nullptr : pinned(count)] {
    cudaMemcpyAsync(values, locked != nullptr ? locked : ordinary.data(), count * sizeof(float),
                    cudaMemcpyHostToDevice);
    compute(values, large);
  };
}

step_function allocation(bool faulty) {
  return [kept = faulty ? nullptr : on_gpu(large)] {
    float* values = kept;
    if (kept == nullptr) cudaMalloc(&values, large * sizeof(float));
    compute(values, large);
    if (kept == nullptr) cudaFree(values);
  };
}

__device__ int thread_index() { return static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x); }

__global__ void add_bias(float* values) { values[thread_index()] += 0.1F; }
__global__ void relu(float* values) { values[thread_index()] = fmaxf(values[thread_index()], 0); }
__global__ void scale(float* values) { values[thread_index()] *= 0.5F; }
__global__ void bias_relu_scale(float* values) {
  values[thread_index()] = 0.5F * fmaxf(values[thread_index()] + 0.1F, 0);
}

step_function fusion(bool faulty) {
  constexpr int blocks = 4 * large / 256;
  return [=, values = on_gpu(std::size_t{4} * large)] {
    if (faulty) {
      add_bias<<<blocks, 256>>>(values);
      relu<<<blocks, 256>>>(values);
      scale<<<blocks, 256>>>(values);
    } else {
      bias_relu_scale<<<blocks, 256>>>(values);
    }
    descend<<<blocks, 256>>>(values, 4 * large);
  };
}

__global__ void decay(float* values, int count) {
  for (int i = thread_index(); i < count; i += static_cast<int>(gridDim.x * blockDim.x)) values[i] *= 0.99F;
}

step_function underfilled(bool faulty) {
  return [=, values = on_gpu(large)] {
    compute(values, large);
    decay<<<faulty ? 8 : 1024, 1024>>>(values, large);
  };
}

__global__ void scatter_add(const float* values, float* sums, int copies) {
  atomicAdd(sums + thread_index() % (4 * copies), values[thread_index()]);
}

__global__ void sum_copies(float* sums, int copies) {
  if (thread_index() >= 4 && thread_index() < 4 * copies)
    atomicAdd(sums + thread_index() % 4, sums[thread_index()]);
}

step_function scatter(bool faulty) {
  constexpr int copies = 4096;
  return [=, values = on_gpu(large), sums = on_gpu(std::size_t{4} * copies)] {
    compute(values, large);
    scatter_add<<<large / 256, 256>>>(values, sums, faulty ? 1 : copies);
    if (!faulty) sum_copies<<<4 * copies / 256, 256>>>(sums, copies);
  };
}

template <class Value>
__global__ void relax(Value* values) {
  values[thread_index()] = values[thread_index()] / 2 + 1;
}

step_function float64(bool faulty) {
  constexpr int count = 8 * large;
  return [=, values = on_gpu(large), state = on_gpu<double>(count)] {
    for (int i = 0; i < 4; ++i) {
      if (faulty) relax<<<count / 256, 256>>>(state);
      if (!faulty) relax<<<count / 256, 256>>>(reinterpret_cast<float*>(state));
    }
    compute(values, large);
  };
}

step_function jit([[maybe_unused]] bool faulty) {
#if CUDART_VERSION >= 12080
  const auto load = [] {
    cudaLibrary_t library = nullptr;
    cudaKernel_t kernel = nullptr;
    // The driver's cache must not have it.
    const std::string code = ".version 7.0\n.target sm_70\n.address_size 64\n.global .u32 seed = " +
                             std::to_string(std::random_device()()) +
                             ";\n.visible .entry nothing() { ret; }\n";
    cudaLibraryLoadData(&library, code.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0);
    cudaLibraryGetKernel(&kernel, library, "nothing");
    return kernel;
  };
  return [=, kept = load(), values = on_gpu(large / 16)] {
    cudaLaunchKernel(static_cast<const void*>(faulty ? load() : kept), 1, 1, nullptr, 0, nullptr);
    compute(values, large / 16);
  };
#else
  // An older runtime cannot load code.
  std::abort();
#endif
}

}  // namespace

int main(int argc, char** argv) {
  run_loops({{"input_stall", input_stall},
             {"launch_bound", launch_bound},
             {"host_sync", host_sync},
             {"pageable_copy", pageable_copy},
             {"allocation", allocation},
             {"fusion", fusion},
             {"underfilled", underfilled},
             {"scatter", scatter},
             {"float64", float64},
             {"jit", jit}},
            argc, argv);
}
