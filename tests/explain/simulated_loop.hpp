#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <string>

#include <gpuguard/explain.hpp>

namespace support {

using namespace std::chrono_literals;
using std::chrono::nanoseconds;

/// A host and a GPU with one queue. It makes a recording, and knows how long the loop took.
class simulated_loop {
 public:
  gpuguard::recording run;
  nanoseconds launch_time = 5us;
  /// Of the calls from now on.
  std::string source;

  simulated_loop() {
    gpuguard::device_snapshot& gpu = run.gpus.emplace_back();
    gpu.ordinal = 0;
    gpu.capability = {9, 0};
  }

  void think(nanoseconds time) { host_ += time; }

  void call(const std::string& name, nanoseconds length) {
    run.calls.push_back({{host_, host_ + length}, text(name), ++calls_, 1, text(source)});
    host_ += length;
  }

  void launch(const std::string& kernel, nanoseconds length, int times = 1) {
    for (int i = 0; i < times; ++i) {
      call("cudaLaunchKernel", launch_time + run.cost_per_launch);
      queue({{}, 0, text(kernel), calls_}, length);
    }
  }

  /// On a second stream, once the work so far is done.
  void launch_beside(const std::string& kernel, nanoseconds length) {
    const nanoseconds before = gpu_;
    launch(kernel, length);
    run.work.back().stream = 1;
    gpu_ = before;
  }

  void wait(const std::string& name = "cudaStreamSynchronize", nanoseconds more = 5us) {
    call(name, std::max(gpu_ - host_, 0ns) + more);
  }

  void copy(gpuguard::work_kind kind, std::uint64_t bytes, bool pageable) {
    queue({{}, bytes, {}, calls_ + 1, 0, 0, kind, pageable}, 1us + nanoseconds(bytes / (pageable ? 10 : 50)));
    pageable ? wait("cudaMemcpyAsync") : call("cudaMemcpyAsync", launch_time);
  }

  void read_value() {
    copy(gpuguard::work_kind::download, 4, true);
    wait();
  }

  void range(const std::string& name, const std::function<void()>& inside) {
    const nanoseconds start = host_;
    inside();
    run.ranges.push_back({{start, host_}, text(name), 1});
  }

  /// Forward and backward through 10 layers, in 30 times `each`.
  void model(nanoseconds each = 300us, const std::string& product = "nvjet_gemm") {
    launch("embed", 1us);
    for (int layer = 0; layer < 10; ++layer) {
      launch(product, each);
      launch("gelu", 1us);
    }
    launch("loss", 1us);
    for (int layer = 0; layer < 10; ++layer) {
      launch(product, each, 2);
      launch("gelu_backward", 1us);
    }
  }

  void update() { launch("multi_tensor_apply_kernel", 20us, 2); }

  simulated_loop& repeat(int count, const std::function<void(simulated_loop&, int)>& step) {
    for (int i = 0; i < count; ++i) step(*this, i);
    return *this;
  }

  [[nodiscard]] nanoseconds elapsed() const { return std::max(host_, gpu_); }

 private:
  gpuguard::text_id text(const std::string& wanted) {
    const auto place =
        static_cast<std::size_t>(std::find(run.texts.begin(), run.texts.end(), wanted) - run.texts.begin());
    if (place == run.texts.size()) run.texts.push_back(wanted);
    return static_cast<gpuguard::text_id>(place);
  }

  void queue(gpuguard::gpu_work work, nanoseconds length) {
    work.time.start = std::max(gpu_, host_);
    work.time.end = gpu_ = work.time.start + length;
    run.work.push_back(work);
  }

  nanoseconds host_{0};
  nanoseconds gpu_{0};
  std::uint32_t calls_ = 0;
};

using loop_step = std::function<void(simulated_loop&, int)>;

inline gpuguard::explanation explained(int steps, const loop_step& step) {
  return gpuguard::explain(simulated_loop().repeat(steps, step).run);
}

/// Such as "host_sync layout".
inline std::string warnings_of(const gpuguard::explanation& why) {
  std::string checks;
  for (const gpuguard::step_finding& each : why.findings) {
    if (each.status < gpuguard::status::pass) checks += (checks.empty() ? "" : " ") + each.check;
  }
  return checks;
}

inline double milliseconds_of(nanoseconds time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

}  // namespace support
