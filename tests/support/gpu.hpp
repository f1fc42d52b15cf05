#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <vector>

#include <gpuguard/memory.hpp>

#include "support/gpu_work.hpp"

// Owners for the CUDA objects that tests and benchmarks need.

namespace support {

struct no_copy {
  no_copy() = default;
  no_copy(const no_copy&) = delete;
  no_copy& operator=(const no_copy&) = delete;
  ~no_copy() = default;
};

class stream : no_copy {
 public:
  explicit stream(unsigned flags = cudaStreamNonBlocking) {
    GPUGUARD_CHECK(cudaStreamCreateWithFlags(&handle_, flags));
  }
  ~stream() { cudaStreamDestroy(handle_); }
  operator cudaStream_t() const { return handle_; }
  void finish() const { GPUGUARD_CHECK(cudaStreamSynchronize(handle_)); }

 private:
  cudaStream_t handle_ = nullptr;
};

template <class T>
class device_array : no_copy {
 public:
  explicit device_array(std::size_t count) : count_(count) {
    GPUGUARD_CHECK(cudaMalloc(&memory_, count * sizeof(T)));
  }
  explicit device_array(const std::vector<T>& values) : device_array(values.size()) {
    GPUGUARD_CHECK(cudaMemcpy(memory_, values.data(), count_ * sizeof(T), cudaMemcpyHostToDevice));
    GPUGUARD_CHECK(cudaStreamSynchronize(nullptr));
  }
  ~device_array() { cudaFree(memory_); }

  [[nodiscard]] T* get() const { return static_cast<T*>(memory_); }
  [[nodiscard]] std::vector<T> read() const {
    std::vector<T> values(count_);
    GPUGUARD_CHECK(cudaMemcpy(values.data(), memory_, count_ * sizeof(T), cudaMemcpyDeviceToHost));
    return values;
  }

 private:
  std::size_t count_;
  void* memory_ = nullptr;
};

template <class T>
class raw_pinned : no_copy {
 public:
  explicit raw_pinned(std::size_t count) { GPUGUARD_CHECK(cudaMallocHost(&memory_, count * sizeof(T))); }
  ~raw_pinned() { cudaFreeHost(memory_); }
  [[nodiscard]] T* get() const { return static_cast<T*>(memory_); }

 private:
  void* memory_ = nullptr;
};

/// Stalls a stream until it is opened.
class gate : no_copy {
 public:
  explicit gate(cudaStream_t stalled) {
    *signals_.get() = {};
    stall_until_open(stalled, signals_.get());
  }
  ~gate() {
    open();
    cudaDeviceSynchronize();
  }

  void open() { __atomic_store_n(&signals_.get()->open, 1, __ATOMIC_SEQ_CST); }
  /// False if something waited for the stream while it was stalled.
  [[nodiscard]] bool held() const { return __atomic_load_n(&signals_.get()->gave_up, __ATOMIC_SEQ_CST) == 0; }

 private:
  raw_pinned<gate_signals> signals_{1};
};

/// Captures what `work` puts on a stream, in CUDA's strictest mode. Throws if the capture was broken.
class graph : no_copy {
 public:
  graph(cudaStream_t captured, const std::function<void()>& work) : stream_(captured) {
    GPUGUARD_CHECK(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal));
    work();
    cudaGraph_t nodes = nullptr;
    GPUGUARD_CHECK(cudaStreamEndCapture(captured, &nodes));
    GPUGUARD_CHECK(cudaGraphInstantiate(&runnable_, nodes, 0));
    GPUGUARD_CHECK(cudaGraphDestroy(nodes));
  }
  ~graph() { cudaGraphExecDestroy(runnable_); }

  void launch() const { GPUGUARD_CHECK(cudaGraphLaunch(runnable_, stream_)); }

 private:
  cudaStream_t stream_;
  cudaGraphExec_t runnable_ = nullptr;
};

}  // namespace support
