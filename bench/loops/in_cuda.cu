// Loops in plain CUDA, each with one fault or without it. It takes the arguments of the Python ones.

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <map>
#include <random>
#include <string>
#include <vector>

namespace {

constexpr int layers = 24;
constexpr int large = 1 << 24;
constexpr int small = 1 << 12;

using step_function = std::function<void()>;

__global__ void activate(float* values, int count, float scale) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < count) values[i] = tanhf(values[i] * scale);
}

__global__ void descend(float* values, int count) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < count) values[i] -= 1e-3F * values[i];
}

float* on_gpu(int count) {
  void* values = nullptr;
  cudaMalloc(&values, count * sizeof(float));
  return static_cast<float*>(values);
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
    float* values = kept != nullptr ? kept : on_gpu(large);
    compute(values, large);
    if (kept == nullptr) cudaFree(values);
  };
}

double mean_step(const step_function& step) {
  constexpr int warm_up = 4;
  constexpr int count = 300;
  for (int i = 0; i < warm_up; ++i) step();
  cudaDeviceSynchronize();
  const auto began = std::chrono::steady_clock::now();
  for (int i = 0; i < count; ++i) step();
  if (cudaDeviceSynchronize() != cudaSuccess || cudaGetLastError() != cudaSuccess) std::exit(EXIT_FAILURE);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count() / count;
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, step_function (*)(bool)> loops{{"input_stall", input_stall},
                                                             {"launch_bound", launch_bound},
                                                             {"host_sync", host_sync},
                                                             {"pageable_copy", pageable_copy},
                                                             {"allocation", allocation}};
  std::string results;
  for (const std::string& name : std::vector<std::string>(argv + 1, argv + argc)) {
    if (name == "--wait") {
      std::cout << "ready\n" << std::flush;
      std::cin.get();
      continue;
    }
    const std::size_t colon = name.find(':');
    const double seconds = mean_step(loops.at(name.substr(0, colon))(name.substr(colon) == ":faulty"));
    results += (results.empty() ? "\"" : ", \"") + name + "\": " + std::to_string(seconds * 1e6) + "e-6";
  }
  std::cout << "{" << results << "}\n";
}
