#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <string>
#include <tuple>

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
  gpuguard::stack_id stack = gpuguard::stack_id::none;
  std::uint32_t thread = 1;
  /// Of the kernels from now on.
  std::uint32_t blocks = 0;

  simulated_loop() {
    gpuguard::device_snapshot& gpu = run.gpus.emplace_back();
    gpu.ordinal = 0;
    gpu.capability = {9, 0};
  }

  /// Its stack is sampled meanwhile, if it has one.
  void think(nanoseconds time) {
    if (stack != gpuguard::stack_id::none)
      run.samples.push_back({{host_ + time / 8, host_ + time * 7 / 8}, stack, thread});
    host_ += time;
  }

  /// A frame such as "train.py:12 main". A file with a directory is a library's.
  void in(const std::string& frame, const std::function<void()>& inside) {
    const std::size_t colon = frame.find(':');
    const std::size_t space = frame.find(' ');
    const auto kind = frame.find('/') < colon ? gpuguard::frame_kind::library : gpuguard::frame_kind::own;
    in({stack, kind, text(frame.substr(space + 1)), text(frame.substr(0, colon)),
        static_cast<std::uint32_t>(std::stoi(frame.substr(colon + 1)))},
       inside);
  }

  void in(gpuguard::frame_kind kind, const std::string& name, const std::function<void()>& inside) {
    in({stack, kind, text(name), text("Class")}, inside);
  }

  /// A call on another thread, from now until `length` has passed, which holds this one up in no way.
  void call_aside(const std::string& name, nanoseconds length) {
    run.calls.push_back({{host_, host_ + length}, text(name), ++calls_, 99});
  }

  void upload_aside() {
    call_aside("cudaMemcpyAsync", 5us);
    run.work.push_back({{host_ + 5us, host_ + 25us}, 1 << 20, {}, calls_, 0, 2, gpuguard::work_kind::upload});
  }

  void call(const std::string& name, nanoseconds length) {
    run.calls.push_back({{host_, host_ + length}, text(name), ++calls_, thread, text(source), stack});
    host_ += length;
  }

  void launch(const std::string& kernel, nanoseconds length, int times = 1) {
    for (int i = 0; i < times; ++i) {
      call("cudaLaunchKernel", launch_time + run.cost_per_launch);
      queue({{}, 0, text(kernel), calls_}, length);
      run.work.back().shape.blocks = blocks;
    }
  }

  /// One call of an operator such as "aten::mm(float32[8,3]; float32[3,5])".
  void operate(const std::string& operation, const std::string& kernel, nanoseconds length) {
    launch(kernel, length);
    run.calls.back().operation = text(operation);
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

  /// The host makes a batch, and uploads it.
  void load(nanoseconds time) {
    think(time);
    copy(gpuguard::work_kind::upload, 4096, false);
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
  void in(const gpuguard::stack_frame& frame, const std::function<void()>& inside) {
    const auto fields = [](const gpuguard::stack_frame& each) {
      return std::tie(each.caller, each.kind, each.name, each.file, each.line);
    };
    std::size_t place = 0;
    while (place < run.frames.size() && fields(run.frames[place]) != fields(frame)) ++place;
    if (place == run.frames.size()) run.frames.push_back(frame);
    stack = static_cast<gpuguard::stack_id>(place + 1);
    inside();
    stack = frame.caller;
  }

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

/// Such as "compile fused_optimizer"; "none" if that check has found nothing.
inline std::string edits_of(const gpuguard::explanation& why, const std::string& check) {
  if (why.find(check) == nullptr) return "none";
  std::string ids;
  for (const gpuguard::step_edit& each : why.find(check)->edits) ids += (ids.empty() ? "" : " ") + each.id;
  return ids;
}

inline double milliseconds_of(nanoseconds time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

}  // namespace support
