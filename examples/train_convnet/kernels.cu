#include <gpuguard/memory.hpp>

#include "kernels.hpp"

namespace convnet {
namespace {

constexpr unsigned block_size = 256;
constexpr float learning_rate = 0.003F;
constexpr float momentum = 0.9F;

unsigned blocks_for(std::size_t threads) {
  return static_cast<unsigned>((threads + block_size - 1) / block_size);
}

__device__ std::size_t thread_index() { return std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; }

__global__ void cross_entropy_kernel(const float* logits, const float* labels, float* gradient, score* total,
                                     std::size_t images) {
  const std::size_t image = thread_index();
  if (image >= images) return;
  const float* row = logits + image * classes;
  const int label = static_cast<int>(labels[image]);

  int best = 0;
  for (int c = 1; c < classes; ++c) best = row[c] > row[best] ? c : best;
  float sum = 0;
  for (int c = 0; c < classes; ++c) sum += expf(row[c] - row[best]);
  for (int c = 0; c < classes; ++c) {
    const float probability = expf(row[c] - row[best]) / sum;
    gradient[image * classes + c] = (probability - (c == label ? 1.0F : 0.0F)) / static_cast<float>(images);
  }
  atomicAdd(&total->loss_sum, logf(sum) + row[best] - row[label]);
  atomicAdd(&total->correct, best == label ? 1.0F : 0.0F);
}

__global__ void descend_kernel(float* weights, const float* gradient, float* velocity, std::size_t count) {
  const std::size_t i = thread_index();
  if (i >= count) return;
  velocity[i] = momentum * velocity[i] + gradient[i];
  weights[i] -= learning_rate * velocity[i];
}

}  // namespace

void cross_entropy(const float* logits, const float* labels, float* gradient, score* total, int images,
                   cudaStream_t stream) {
  const auto count = static_cast<std::size_t>(images);
  cross_entropy_kernel<<<blocks_for(count), block_size, 0, stream>>>(logits, labels, gradient, total, count);
  GPUGUARD_CHECK(cudaGetLastError());
}

void descend(float* weights, const float* gradient, float* velocity, std::size_t count, cudaStream_t stream) {
  descend_kernel<<<blocks_for(count), block_size, 0, stream>>>(weights, gradient, velocity, count);
  GPUGUARD_CHECK(cudaGetLastError());
}

}  // namespace convnet
