// A program for `gpuguard run` whose memory lies on the stand-in card. usage: pretend_allocations MODE

#include <cuda.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <thread>

#include "stand_in/cupti.hpp"
#include "stand_in/machine.hpp"

namespace {

constexpr std::uint64_t mib = 1 << 20;
constexpr std::uint64_t gib = 1 << 30;
std::uint64_t held = gib / 2;

/// Returns whether the card had room.
bool takes(std::uint64_t bytes) {
  const bool fits = held + bytes <= stand_in::state().cards[0].free_bytes;
  stand_in::stand_in_hold(held += fits ? bytes : 0);
  return fits;
}

/// Returns false once an allocation has failed.
bool train(int steps, std::uint64_t leak = 0) {
  for (int step = 0; step < steps; ++step) {
    nvtxRangePushA("step");
    stand_in_free(stand_in_allocate(8 * mib, true));
    if (leak > 0 && stand_in_allocate(leak, false, !takes(leak)) == 0) return false;  // leak
    stand_in_launch("gemm", 4'000'000);
    stand_in_wait();
    nvtxRangePop();
  }
  return true;
}

}  // namespace

int main(int, char** argv) {
  const std::string mode = argv[1];
  stand_in::card& card = stand_in::state().cards[0];
  card.free_bytes = (mode == "neighbour" ? 19 : 79) * gib;
  if (mode == "neighbour") card.processes[1] = 60 * gib;
  stand_in_use_real_time();
  cuInit(0);
  // NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint): that is what the driver does
  void* injection = dlopen(std::getenv("CUDA_INJECTION64_PATH"), RTLD_NOW);
  reinterpret_cast<int (*)()>(dlsym(injection, "InitializeInjection"))();

  stand_in_allocate(4 * gib, false, !takes(4 * gib));  // weights
  if (mode == "leak") return train(100'000, 64 * mib) ? 0 : 1;
  if (mode != "at_once") train(40);
  if (mode == "threads") {
    for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task"))
      std::cout << std::ifstream(thread.path() / "comm").rdbuf();
    return 0;
  }
  const std::uint64_t wanted = (mode == "neighbour" ? 30 : 200) * gib;
  stand_in_allocate(wanted, false, !takes(wanted));  // large
  std::fputs("the job's own error\n", stderr);
  if (mode == "abort") std::abort();
  if (mode == "_exit") ::_exit(0);
  for (int i = 0; i < 500 && mode == "goes_on"; ++i) {
    stand_in_launch("gemm", 1000);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return mode == "handled" ? 0 : 1;
}
