// A program for `gpuguard run`, on the stand-in CUPTI. usage: pretend_training MILLISECONDS
// [MODE]

#include <cupti_callbacks.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <nvtx3/nvToolsExt.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

#include <gpuguard/explain.hpp>

#include "stand_in/cupti.hpp"

namespace {

/// As `cuInit` does.
void load_injection() {
  const char* path = std::getenv("CUDA_INJECTION64_PATH");
  // NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint): that is what the driver does
  void* library = path != nullptr ? dlopen(path, RTLD_NOW) : nullptr;
  if (library != nullptr) reinterpret_cast<int (*)()>(dlsym(library, "InitializeInjection"))();
}

/// A step takes a millisecond of real time, and ten of the stand-in's.
void train(int steps) {
  for (int step = 0; step < steps; ++step) {
    nvtxRangePushA("iteration");
    stand_in_upload(5'000'000);
    stand_in_launch("gemm", 5'000'000);
    nvtxRangePop();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

/// Its ranges need not nest. It returns how many of its sleeps a signal has cut short.
int sleep_between_steps() {
  int interrupted = 0;
  for (int step = 0; step < 20; ++step) {
    const nvtxRangeId_t range = nvtxRangeStartA("step");
    stand_in_launch("gemm", 100'000);
    interrupted += ::usleep(20'000) != 0 ? 1 : 0;
    nvtxRangeEnd(range);
  }
  return interrupted;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string mode = argc > 2 ? argv[2] : "";
  if (mode == "in_child") {
    // As a worker of Python's does, the child leaves through `_exit`.
    if (::fork() != 0) return ::wait(nullptr) > 0 ? 7 : 1;
  }
  if (mode == "sleep") stand_in_use_real_time();
  load_injection();
  if (mode == "sleep") return sleep_between_steps();
  train(20);
  if (mode == "profile") {
    CUpti_SubscriberHandle subscriber = nullptr;
    std::printf("the profiler got %d\n",
                cuptiSubscribe(
                    &subscriber, [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {}, nullptr));
  } else if (mode == "record") {
    gpuguard::recorder recorder;
    train(3);
    std::printf("the program recorded %zu\n", recorder.stop().work.size());
  } else if (mode == "meet") {
    // Ranks wait for each other. Opening a named pipe returns once both of its ends are open.
    ::close(::open(argv[3], std::string(argv[4]) == "first" ? O_RDONLY : O_WRONLY));
  } else if (mode == "become_rank") {
    ::setenv("LOCAL_RANK", argv[3], 1);
  } else if (mode == "fork") {
    if (::fork() == 0) std::exit(EXIT_SUCCESS);
    ::wait(nullptr);
  }
  train(std::stoi(argv[1]));
  if (mode == "exec") ::execl(argv[0], argv[0], "300", nullptr);
  if (mode == "in_child" || mode == "_exit") ::_exit(7);
  if (mode == "signal") std::raise(std::stoi(argv[3]));
  std::printf("CUPTI is %s\n", stand_in_is_tracing() ? "tracing" : "not tracing");
  return 7;
}
