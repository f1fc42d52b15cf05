// Loops over cuBLAS and cuDNN, each with one fault or without it.

#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cudnn.h>

#include <cstddef>
#include <cstdlib>

#include "fused_attention.hpp"
#include "harness.hpp"

namespace {

using half_float = __nv_bfloat16;

template <class Status>
void check(Status status) {
  if (static_cast<int>(status) != 0) std::abort();
}

cublasHandle_t new_blas() {
  cublasHandle_t handle = nullptr;
  check(cublasCreate(&handle));
  return handle;
}

__device__ std::size_t thread_index() { return std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; }

__global__ void descend(float* values) { values[thread_index()] *= 0.999F; }

/// C = A x B, `count` times over.
void multiply(cublasHandle_t blas, cudaDataType type, const void* a, const void* b, void* c, int m, int n,
              int k, int count = 1) {
  const float one = 1;
  const float zero = 0;
  check(cublasGemmStridedBatchedEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, m, n, k, &one, a, type, m, 1LL * m * k, b,
                                   type, k, 1LL * k * n, &zero, c, type, m, 1LL * m * n, count,
                                   CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

step_function products(cudaDataType type, int size, bool with_tf32) {
  cublasHandle_t blas = new_blas();
  if (with_tf32) check(cublasSetMathMode(blas, CUBLAS_TF32_TENSOR_OP_MATH));
  const auto elements = static_cast<std::size_t>(size) * static_cast<std::size_t>(size);
  return [=, a = on_gpu(elements), c = on_gpu(elements)] {
    for (int layer = 0; layer < 3; ++layer) multiply(blas, type, a, a, c, size, size, size);
    descend<<<static_cast<unsigned>(elements / 256), 256>>>(a);
  };
}

step_function precision(bool faulty) { return products(CUDA_R_32F, 4096, !faulty); }
step_function beyond_tf32(bool faulty) { return products(faulty ? CUDA_R_32F : CUDA_R_16BF, 4096, true); }
step_function alignment(bool faulty) { return products(CUDA_R_16BF, faulty ? 4097 : 4160, false); }

constexpr int heads = 128;
constexpr int tokens = 1024;
constexpr int head_size = 64;

/// A warp takes a row.
__global__ void softmax_rows(half_float* scores) {
  half_float* row = scores + thread_index() / 32 * tokens;
  float sum = 0;
  for (unsigned i = threadIdx.x % 32; i < tokens; i += 32) sum += expf(__bfloat162float(row[i]));
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
  for (unsigned i = threadIdx.x % 32; i < tokens; i += 32)
    row[i] = __float2bfloat16(expf(__bfloat162float(row[i])) / sum);
}

step_function attention(bool faulty) {
  constexpr std::size_t elements = std::size_t{heads} * tokens * head_size;
  auto* const x = on_gpu<half_float>(elements);
  auto* const seen = on_gpu<half_float>(elements);
  auto* const scores = on_gpu<half_float>(std::size_t{heads} * tokens * tokens);
  const step_function by_hand = [=, blas = new_blas()] {
    multiply(blas, CUDA_R_16BF, x, x, scores, tokens, tokens, head_size, heads);
    softmax_rows<<<heads * tokens / 8, 256>>>(scores);
    multiply(blas, CUDA_R_16BF, x, scores, seen, head_size, tokens, tokens, heads);
  };
  return [attend = faulty ? by_hand : fused_attention(x, seen, heads, tokens, head_size),
          rest = products(CUDA_R_16BF, 4096, false)] {
    for (int layer = 0; layer < 3; ++layer) attend();
    rest();
  };
}

constexpr int samples = 64;
constexpr int channels = 64;
constexpr int side = 128;
constexpr std::size_t pixels = std::size_t{channels} * side * side;

step_function convolutions(cudnnTensorFormat_t format) {
  cudnnHandle_t cudnn = nullptr;
  cudnnTensorDescriptor_t images = nullptr;
  cudnnFilterDescriptor_t filters = nullptr;
  cudnnConvolutionDescriptor_t convolution = nullptr;
  check(cudnnCreate(&cudnn));
  check(cudnnCreateTensorDescriptor(&images));
  check(cudnnSetTensor4dDescriptor(images, format, CUDNN_DATA_HALF, samples, channels, side, side));
  check(cudnnCreateFilterDescriptor(&filters));
  check(cudnnSetFilter4dDescriptor(filters, CUDNN_DATA_HALF, format, channels, channels, 3, 3));
  check(cudnnCreateConvolutionDescriptor(&convolution));
  check(cudnnSetConvolution2dDescriptor(convolution, 1, 1, 1, 1, 1, 1, CUDNN_CROSS_CORRELATION,
                                        CUDNN_DATA_FLOAT));
  check(cudnnSetConvolutionMathType(convolution, CUDNN_TENSOR_OP_MATH));
  constexpr std::size_t room = 1 << 29;
  return [=, x = on_gpu(samples * pixels), y = on_gpu(samples * pixels), workspace = bytes_on_gpu(room)] {
    const float one = 1;
    const float zero = 0;
    for (int layer = 0; layer < 3; ++layer) {
      check(cudnnConvolutionForward(cudnn, &one, images, x, filters, x, convolution,
                                    CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, workspace, room, &zero,
                                    images, y));
    }
    descend<<<pixels / 256, 256>>>(x);
  };
}

step_function layout(bool faulty) { return convolutions(faulty ? CUDNN_TENSOR_NCHW : CUDNN_TENSOR_NHWC); }

__global__ void im2col_kernel(const half_float* image, half_float* columns) {
  for (std::size_t i = 0; i < 9; ++i)
    columns[i * pixels + thread_index()] = image[(thread_index() + i / 3 * side + i % 3) % pixels];
}

step_function unfolding(bool faulty) {
  if (!faulty) return convolutions(CUDNN_TENSOR_NHWC);
  return [blas = new_blas(), x = on_gpu<half_float>(samples * pixels),
          columns = on_gpu<half_float>(9 * pixels), y = on_gpu(pixels)] {
    for (std::size_t i = 0; i < std::size_t{3} * samples; ++i) {
      im2col_kernel<<<pixels / 256, 256>>>(x + i % samples * pixels, columns);
      multiply(blas, CUDA_R_16BF, columns, x, y, side * side, channels, 9 * channels);
    }
    descend<<<pixels / 256, 256>>>(y);
  };
}

}  // namespace

int main(int argc, char** argv) {
  run_loops({{"precision", precision},
             {"beyond_tf32", beyond_tf32},
             {"alignment", alignment},
             {"attention", attention},
             {"layout", layout},
             {"unfolding", unfolding}},
            argc, argv);
}
