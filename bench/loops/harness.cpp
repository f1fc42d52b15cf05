#include "harness.hpp"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <utility>
#include <vector>

#include <gpuguard/explain.hpp>

namespace {

std::vector<void*> allocations;

double mean_step(const step_function& step, int count) {
  GPUGUARD_CHECK(cudaDeviceSynchronize());
  const auto began = std::chrono::steady_clock::now();
  for (int i = 0; i < count; ++i) step();
  GPUGUARD_CHECK(cudaDeviceSynchronize());
  GPUGUARD_CHECK(cudaGetLastError());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count() / count;
}

std::string seconds_text(double seconds) { return std::to_string(seconds * 1e6) + "e-6"; }

void tell(const std::string& message) {
  std::cout << message << '\n' << std::flush;
  std::cin.get();
}

void take_turn(const step_function& step, const std::string& path) {
  tell("@@{}");
  const int count = std::clamp(static_cast<int>(0.25 / mean_step(step, 10)), 10, 3000);
  const double seconds = mean_step(step, count);
  gpuguard::recorder recorder;
  mean_step(step, count);
  gpuguard::save_recording(recorder.stop(), path);
  tell("@@{\"seconds\": " + seconds_text(seconds) + "}");
}

}  // namespace

void* bytes_on_gpu(std::size_t count) {
  GPUGUARD_CHECK(cudaMalloc(&allocations.emplace_back(), count));
  GPUGUARD_CHECK(cudaMemset(allocations.back(), 0, count));
  return allocations.back();
}

void run_loops(const loop_table& loops, int argc, char** argv) {
  std::string results;
  std::string directory;
  for (int i = 1; i < argc; ++i) {
    std::string name = argv[i];
    if (name == "--wait") tell("ready");
    if (name == "--turns" && i + 1 < argc) directory = argv[++i];
    if (name.front() == '-') continue;
    const std::size_t colon = name.find(':');
    const std::size_t first = name.find('-') + 1;
    const step_function step = loops.at(name.substr(first, colon - first))(name.substr(colon) == ":faulty");
    mean_step(step, 4);
    if (directory.empty()) {
      results += (results.empty() ? "\"" : ", \"") + name + "\": " + seconds_text(mean_step(step, 300));
    } else {
      take_turn(step, directory + "/" + name.replace(colon, 1, "-") + ".json");
    }
    for (void* each : std::exchange(allocations, {})) cudaFree(each);
  }
  std::cout << "{" << results << "}\n";
}
