// Logistic regression on batches streamed from the host, double-buffered.
// Build: nvcc -O2 -arch=sm_90 stream_logreg.cu -o stream_logreg
// Usage: stream_logreg fault|fixed
#include <cuda_runtime_api.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(call)                                                                \
  do {                                                                             \
    cudaError_t err = (call);                                                      \
    if (err != cudaSuccess) {                                                      \
      fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, cudaGetErrorString(err)); \
      exit(1);                                                                     \
    }                                                                              \
  } while (0)

constexpr int ROWS = 16384, DIM = 1024, SHARDS = 4, PASSES = 24, ROWS_PER_BLOCK = 64;
constexpr size_t BATCH_FLOATS = size_t(ROWS) * DIM + ROWS;  // features, then labels
constexpr size_t BATCH_BYTES = BATCH_FLOATS * sizeof(float);

struct Trainer {
  cudaStream_t copy, compute;
  cudaEvent_t loaded[2], consumed[2];
  float *batch[2], *weights, *residual;
};

// One warp per row.
__global__ void forward(const float* x, const float* y, const float* w, float* residual) {
  unsigned row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
  float z = 0;
  for (unsigned j = lane; j < DIM; j += 32) z += x[size_t(row) * DIM + j] * w[j];
  for (int offset = 16; offset; offset /= 2) z += __shfl_down_sync(0xffffffff, z, offset);
  if (lane == 0) residual[row] = 1 / (1 + expf(-z)) - y[row];
}

__global__ void descend(const float* x, const float* residual, float* w, float lr) {
  unsigned j = blockIdx.x * blockDim.x + threadIdx.x, first = blockIdx.y * ROWS_PER_BLOCK;
  float g = 0;
  for (int i = 0; i < ROWS_PER_BLOCK; ++i) g += residual[first + i] * x[size_t(first + i) * DIM + j];
  atomicAdd(&w[j], -lr * g / ROWS);
}

static float* load_dataset(bool fixed) {
  float* data = nullptr;
  size_t bytes = SHARDS * BATCH_BYTES;
  if (fixed)
    CHECK(cudaMallocHost((void**)&data, bytes));
  else
    data = (float*)malloc(bytes);  // cause
  if (!data) {
    perror("malloc");
    exit(1);
  }
  unsigned seed = 1;
  for (int s = 0; s < SHARDS; ++s) {
    float *x = data + s * BATCH_FLOATS, *y = x + size_t(ROWS) * DIM;
    for (int i = 0; i < ROWS; ++i) {
      float z = 0;
      for (int j = 0; j < DIM; ++j) {
        seed = seed * 1664525u + 1013904223u;
        float v = float(seed >> 8) / 8388608.0f - 1;
        x[size_t(i) * DIM + j] = v;
        z += j % 2 ? v : -v;
      }
      y[i] = z > 0;
    }
  }
  return data;
}

static Trainer make_trainer() {
  Trainer t;
  CHECK(cudaStreamCreateWithFlags(&t.copy, cudaStreamNonBlocking));
  CHECK(cudaStreamCreateWithFlags(&t.compute, cudaStreamNonBlocking));
  for (int slot = 0; slot < 2; ++slot) {
    CHECK(cudaEventCreateWithFlags(&t.loaded[slot], cudaEventDisableTiming));
    CHECK(cudaEventCreateWithFlags(&t.consumed[slot], cudaEventDisableTiming));
    CHECK(cudaMalloc((void**)&t.batch[slot], BATCH_BYTES));
  }
  CHECK(cudaMalloc((void**)&t.weights, DIM * sizeof(float)));
  CHECK(cudaMalloc((void**)&t.residual, ROWS * sizeof(float)));
  CHECK(cudaMemsetAsync(t.weights, 0, DIM * sizeof(float), t.compute));
  return t;
}

static void upload(Trainer& t, int slot, const float* shard) {
  CHECK(cudaStreamWaitEvent(t.copy, t.consumed[slot]));
  CHECK(cudaMemcpyAsync(t.batch[slot], shard, BATCH_BYTES, cudaMemcpyHostToDevice, t.copy));
  CHECK(cudaEventRecord(t.loaded[slot], t.copy));
}

static void fit_batch(Trainer& t, int slot) {
  const float *x = t.batch[slot], *y = x + size_t(ROWS) * DIM;
  CHECK(cudaStreamWaitEvent(t.compute, t.loaded[slot]));
  for (int pass = 0; pass < PASSES; ++pass) {
    forward<<<ROWS / 8, 256, 0, t.compute>>>(x, y, t.weights, t.residual);
    descend<<<dim3(DIM / 256, ROWS / ROWS_PER_BLOCK), 256, 0, t.compute>>>(x, t.residual, t.weights, 0.1f);
  }
  CHECK(cudaGetLastError());
  CHECK(cudaEventRecord(t.consumed[slot], t.compute));
}

static double seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

int main(int argc, char** argv) {
  if (argc != 2 || (strcmp(argv[1], "fault") != 0 && strcmp(argv[1], "fixed") != 0)) {
    fprintf(stderr, "usage: %s fault|fixed\n", argv[0]);
    return 2;
  }
  const float* data = load_dataset(strcmp(argv[1], "fixed") == 0);
  Trainer t = make_trainer();

  int step = 0;
  double start = 0;
  for (; step <= 3 || seconds() - start < 4.0; ++step) {
    if (step == 3) {
      CHECK(cudaDeviceSynchronize());
      start = seconds();
    }
    upload(t, step % 2, data + (step % SHARDS) * BATCH_FLOATS);
    fit_batch(t, step % 2);
  }
  CHECK(cudaDeviceSynchronize());
  double elapsed = seconds() - start;

  static float residual[ROWS];
  CHECK(cudaMemcpy(residual, t.residual, sizeof residual, cudaMemcpyDeviceToHost));
  int correct = 0;
  for (float r : residual) correct += r > -0.5f && r < 0.5f;
  printf("steps %d accuracy %.3f\n", step, double(correct) / ROWS);
  printf("step_ms %.3f\n", 1000 * elapsed / (step - 3));
  return 0;
}
