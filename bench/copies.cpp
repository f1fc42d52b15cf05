// Copies from and to ordinary memory, each timed until its data has arrived.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include <gpuguard/memory.hpp>

#include "stopwatch.hpp"
#include "support/gpu.hpp"

namespace {

constexpr std::int64_t largest = std::int64_t{4} << 30U;
constexpr std::int64_t typical = std::int64_t{256} << 20U;

struct arenas {
  support::device_array<char> device{largest};
  std::vector<char> ordinary = std::vector<char>(largest, 1);
  support::raw_pinned<char> pinned{typical};
};

arenas& memory() {
  static auto* const made_once = new arenas;
  return *made_once;
}

using copy_function = void (*)(char* device, char* host, std::size_t bytes, bool to_device);

/// Arguments: the bytes; 1 for "to the device".
void copy_and_wait(const benchmark::State& state, char* host, copy_function copy,
                   std::int64_t at_most = largest) {
  copy(memory().device.get(), host, static_cast<std::size_t>(std::min(state.range(0), at_most)),
       state.range(1) != 0);
  GPUGUARD_CHECK(cudaStreamSynchronize(nullptr));
}

void measure(benchmark::State& state, char* host, copy_function copy) {
  copy_and_wait(state, host, copy, typical / 4);
  while (state.KeepRunning()) copy_and_wait(state, host, copy);
}

void with_cuda(char* device, char* host, std::size_t bytes, bool to_device) {
  GPUGUARD_CHECK(to_device ? cudaMemcpy(device, host, bytes, cudaMemcpyHostToDevice)
                           : cudaMemcpy(host, device, bytes, cudaMemcpyDeviceToHost));
}

void with_gpuguard(char* device, char* host, std::size_t bytes, bool to_device) {
  to_device ? gpuguard::copy_to_device(device, host, bytes) : gpuguard::copy_to_host(host, device, bytes);
}

void copy_pinned(benchmark::State& state) { measure(state, memory().pinned.get(), with_cuda); }
/// The two take turns in a random order, so that a noisy neighbour slows both. Counts each one's seconds.
void take_turns(benchmark::State& state, double (*summary)(std::vector<double>)) {
  std::array<std::vector<double>, 2> seconds;
  const std::array<copy_function, 2> ways{with_cuda, with_gpuguard};
  for (const copy_function copy : ways) copy_and_wait(state, memory().ordinary.data(), copy, typical / 4);
  for (std::minstd_rand random; state.KeepRunning();) {
    const std::size_t first = random() % 2;
    for (const std::size_t i : {first, 1 - first}) {
      seconds[i].push_back(seconds_for([&] { copy_and_wait(state, memory().ordinary.data(), ways[i]); }));
    }
  }
  state.counters["cuda_s"] = summary(seconds[0]);
  state.counters["gpuguard_s"] = summary(seconds[1]);
  std::sort(seconds[1].begin(), seconds[1].end());
  state.counters["gpuguard_slow_tenth_s"] = seconds[1][seconds[1].size() * 9 / 10];
}

void copy_paired(benchmark::State& state) { take_turns(state, median); }

template <class Work>
std::vector<std::thread> on_every_core(Work work) {
  std::vector<std::thread> threads(gpuguard::copy_threads() + 1);
  for (std::size_t i = 0; i < threads.size(); ++i) threads[i] = std::thread(work, i, threads.size());
  return threads;
}

/// By the total: a median would hide the copies that lose a time slice.
void busy_paired(benchmark::State& state) {
  memory();
  std::atomic<bool> done{false};
  std::vector<std::thread> loaders = on_every_core([&done](std::size_t, std::size_t) {
    while (!done.load(std::memory_order_relaxed)) continue;
  });
  take_turns(state, [](std::vector<double> each) { return std::accumulate(each.begin(), each.end(), 0.0); });
  done = true;
  for (std::thread& loader : loaders) loader.join();
}

/// What all cores together can move into pinned memory, which no staged copy can pass.
void copy_on_host(benchmark::State& state) {
  constexpr std::size_t chunk = std::size_t{256} << 10U;
  constexpr std::size_t ring = std::size_t{32} << 20U;
  const auto move_share = [&state, &all = memory()](std::size_t thread, std::size_t threads) {
    for (std::size_t at = thread * chunk; at < static_cast<std::size_t>(state.range(0));
         at += threads * chunk)
      std::memcpy(all.pinned.get() + at % ring, all.ordinary.data() + at, chunk);
  };
  while (state.KeepRunning()) {
    for (std::thread& thread : on_every_core(move_share)) thread.join();
  }
}

/// The third argument is the number of threads.
void copy_threads(benchmark::State& state) {
  gpuguard::set_copy_threads(static_cast<unsigned>(state.range(2)));
  measure(state, memory().ordinary.data(), with_gpuguard);
  state.counters["threads_used"] = gpuguard::copy_threads();
  gpuguard::set_copy_threads(0);
}

std::vector<std::int64_t> sizes(std::int64_t most) {
  std::vector<std::int64_t> all;
  // Every doubling round the size at which staging begins.
  for (std::int64_t bytes = 4096; bytes <= most; bytes *= bytes >= (1 << 20) && bytes < (16 << 20) ? 2 : 4) {
    all.push_back(bytes);
  }
  return all;
}

BENCHMARK(copy_pinned)->ArgsProduct({{typical}, {1, 0}})->UseRealTime()->Iterations(5);
BENCHMARK(copy_paired)->ArgsProduct({sizes(largest), {1, 0}})->UseRealTime()->MinTime(0.04);
// A copy's time has a long tail, and the line above takes only two turns at the size that has a goal.
BENCHMARK(copy_paired)->Name("copy_typical")->ArgsProduct({{typical}, {1, 0}})->UseRealTime()->Iterations(21);
BENCHMARK(busy_paired)->ArgsProduct({sizes(largest / 4), {1, 0}})->UseRealTime()->MinTime(0.3);
BENCHMARK(copy_on_host)->Arg(largest)->UseRealTime()->Iterations(1);
BENCHMARK(copy_threads)
    ->ArgsProduct({{typical}, {1, 0}, {1, 2, 3, 4, 8, 12, 15}})
    ->UseRealTime()
    ->Iterations(3);

}  // namespace
