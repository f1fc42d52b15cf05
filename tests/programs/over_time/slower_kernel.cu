// Fits the gains of a field of leaky cells. Part-way the data turns stiff, so the cells take longer to
// settle. Build: nvcc -O2 -g -arch=sm_90 slower_kernel.cu -o slower_kernel
#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call)                                                                \
  do {                                                                             \
    cudaError_t err = (call);                                                      \
    if (err != cudaSuccess) {                                                      \
      fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, cudaGetErrorString(err)); \
      exit(1);                                                                     \
    }                                                                              \
  } while (0)

constexpr unsigned CELLS = 1U << 25, THREADS = 256, BLOCKS = CELLS / THREADS;
constexpr size_t BYTES = CELLS * sizeof(float);
constexpr double SAVE_EVERY_SECONDS = 2.5;

__global__ void draw_batch(float* input, float* leak, unsigned step, float least_leak) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned hash = (i + step * 40503U) * 2654435761U;
  input[i] = 0.5f + float(hash >> 16) / 131072;
  leak[i] = least_leak * (1 + float(hash & 255) / 256);
}

__global__ void settle(const float* input, const float* leak, const float* gain, float* state) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  float drive = (1 + gain[i]) * input[i], rate = leak[i], z = 0, gap = drive;
  for (int n = 0; n < 4000 && gap * gap > 1e-6f; ++n) {  // # cause
    z += rate * gap;
    gap = drive - z;
  }
  state[i] = z;
}

__global__ void gradient(const float* input, const float* state, float* grad) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  grad[i] = (state[i] - tanhf(input[i])) * input[i];
}

__global__ void descend(float* gain, const float* grad, float lr) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  gain[i] -= lr * grad[i];
}

static double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

static void save(const float* gain, std::vector<float>& host) {
  CHECK(cudaMemcpy(host.data(), gain, BYTES, cudaMemcpyDeviceToHost));
  FILE* file = tmpfile();
  if (!file || fwrite(host.data(), 1, BYTES, file) != BYTES || fclose(file) != 0) {
    perror("save");
    exit(1);
  }
}

static double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values.empty() ? 0 : values[values.size() / 2];
}

int main() {
  const char* given = getenv("SECS");
  const double seconds = given ? strtod(given, nullptr) : 24, change_at = std::min(12.0, seconds / 2);
  float *input = nullptr, *leak = nullptr, *gain = nullptr, *state = nullptr, *grad = nullptr;
  for (float** array : {&input, &leak, &gain, &state, &grad}) CHECK(cudaMalloc(array, BYTES));
  CHECK(cudaMemset(gain, 0, BYTES));
  std::vector<float> host(CELLS);

  std::vector<double> steps;
  double training = 0, checkpoints = 0, next_save = SAVE_EVERY_SECONDS, last = 0;
  for (unsigned step = 0; training + checkpoints < seconds; ++step) {
    draw_batch<<<BLOCKS, THREADS>>>(input, leak, step, training + checkpoints < change_at ? 0.05f : 0.005f);
    settle<<<BLOCKS, THREADS>>>(input, leak, gain, state);
    gradient<<<BLOCKS, THREADS>>>(input, state, grad);
    descend<<<BLOCKS, THREADS>>>(gain, grad, 0.01f);
    CHECK(cudaGetLastError());
    CHECK(cudaDeviceSynchronize());
    const double ended = now();
    if (step > 0) {
      steps.push_back(ended - last);
      training += ended - last;
    }
    last = ended;
    if (training + checkpoints > next_save) {
      save(gain, host);
      next_save += SAVE_EVERY_SECONDS;
      last = now();
      checkpoints += last - ended;
    }
  }

  const long count = std::min(100L, long(steps.size()));
  printf(
      "account {\"training\": %.3f, \"validation\": 0.0, \"checkpoints\": %.3f, \"between_epochs\": 0.0, "
      "\"first_step_ms\": %.3f, \"last_step_ms\": %.3f}\n",
      training, checkpoints, 1000 * median({steps.begin(), steps.begin() + count}),
      1000 * median({steps.end() - count, steps.end()}));
}
