// Stalls and faults on a real GPU, each of which ends by itself. usage: planted_hangs CASE [LIBRARY]
// It prints "planted" when its progress stops.

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <functional>
#include <future>
#include <map>
#include <string>
#include <thread>

#include <gpuguard/timing.hpp>
#include <gpuguard/watch.hpp>

#include "support/gpu.hpp"

namespace {

using namespace std::chrono_literals;

constexpr std::chrono::seconds stall{6};

__global__ void update(float* value) { *value += 1; }
__global__ void scatter(float* base, long long index) { base[index] = 1; }

void plant() {
  std::puts("planted");
  std::fflush(stdout);
}

void finish() { GPUGUARD_CHECK(cudaDeviceSynchronize()); }

void train(float* value) {
  for (int step = 0; step < 50; ++step) {
    support::keep_busy(nullptr, 1ms);
    update<<<1, 1>>>(value);
    scatter<<<1, 1>>>(value, 0);
    finish();
  }
}

/// With over a thousand launches behind it, the host waits in a launch.
void spin(float* value, int behind) {
  support::keep_busy(nullptr, stall);
  plant();
  for (int i = 0; i < behind; ++i) update<<<1, 1>>>(value);
  finish();
}

void spin_in_graph(float* value) {
  const support::stream work;
  const support::graph replayed(work, [&] {
    update<<<1, 1, 0, work>>>(value);
    support::keep_busy(work, stall);
    update<<<1, 1, 0, work>>>(value);
  });
  replayed.launch();
  plant();
  work.finish();
}

void fault(float* value) {
  support::keep_busy(nullptr, 20ms);
  scatter<<<1, 1>>>(value, 1LL << 44U);
  plant();
  for (int i = 0; i < 100; ++i) update<<<1, 1>>>(value);
  finish();
}

void wait_for_batch() {
  std::promise<void> batch;
  std::thread loader([&batch] {
    std::this_thread::sleep_for(stall);
    batch.set_value();
  });
  plant();
  batch.get_future().wait();
  loader.join();
}

void compile(const char* library, float* value) {
  auto* const launch =
      reinterpret_cast<int (*)(void*)>(dlsym(dlopen(library, RTLD_NOW), "launch_slow_to_compile"));
  plant();
  launch(value);
}

void be_killed() {
  support::keep_busy(nullptr, 2s);
  std::this_thread::sleep_for(600ms);
  plant();
  std::raise(SIGKILL);
}

void crawl() {
  for (int i = 0; i < 12; ++i) support::keep_busy(nullptr, 600ms);
  finish();
}

/// It does all that could trip up the events by which launches are followed.
void juggle(float* value) {
  std::atomic<bool> is_over{false};
  std::thread beside([&] {
    while (!is_over) update<<<1, 1, 0, cudaStreamPerThread>>>(value + 1);
  });
  for (const auto end = std::chrono::steady_clock::now() + 1s; std::chrono::steady_clock::now() < end;) {
    cudaStream_t work = nullptr;
    cudaGraph_t graph = nullptr;
    GPUGUARD_CHECK(cudaStreamCreateWithFlags(&work, cudaStreamNonBlocking));
    update<<<1, 1, 0, work>>>(value);
    GPUGUARD_CHECK(cudaStreamBeginCapture(work, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < 100; ++i) update<<<1, 1, 0, work>>>(value);
    GPUGUARD_CHECK(cudaStreamEndCapture(work, &graph));
    std::size_t nodes = 0;
    GPUGUARD_CHECK(cudaGraphGetNodes(graph, nullptr, &nodes));
    if (nodes != 100) std::abort();
    GPUGUARD_CHECK(cudaGraphDestroy(graph));
    GPUGUARD_CHECK(cudaStreamDestroy(work));
  }
  is_over = true;
  beside.join();
  for (int resets = 0; resets < 3; ++resets) {
    support::keep_busy(nullptr, 250ms);
    GPUGUARD_CHECK(cudaDeviceReset());
  }
  support::keep_busy(nullptr, 250ms);
  finish();
  std::exit(EXIT_SUCCESS);
}

/// Prints the resident MiB after each million steps, each of which is a marked scope with one launch.
void flood(float* value) {
  gpuguard::watch_options options;
  options.hang_after = 1min;
  const gpuguard::watch watch(options);
  for (int million = 0; million < 10; ++million) {
    for (int step = 0; step < 1'000'000; ++step) {
      GPUGUARD_ASYNC_TIMER("step", nullptr, gpuguard::scope_options().sample_every(100));
      update<<<1, 1>>>(value);
    }
    double pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    std::printf("%.1f\n", pages * ::getpagesize() / (1 << 20));
    std::fflush(stdout);
  }
}

}  // namespace

int main(int, char** argv) try {
  const support::device_array<float> memory(16);
  float* const value = memory.get();
  const std::map<std::string, std::function<void()>> cases{
      {"spin", [=] { spin(value, 100); }},
      {"full_queue", [=] { spin(value, 5000); }},
      {"graph", [=] { spin_in_graph(value); }},
      {"fault", [=] { fault(value); }},
      {"loader", wait_for_batch},
      {"compile", [=] { compile(argv[2], value); }},
      {"killed", be_killed},
      {"slow", crawl},
      {"juggle", [=] { juggle(value); }},
      {"checkpoint", [] { std::this_thread::sleep_for(1500ms); }},
      {"suspended", [] { plant(), std::raise(SIGSTOP); }},
      {"flood", [=] { flood(value); }}};
  if (argv[1] == std::string("parent")) return std::this_thread::sleep_for(stall), 0;
  train(value);
  cases.at(argv[1])();
  train(value);
  std::this_thread::sleep_for(500ms);
} catch (const std::exception& failure) {
  std::puts(failure.what());
  return 1;
}
