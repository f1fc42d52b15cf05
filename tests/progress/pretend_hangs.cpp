// A program for `gpuguard run --hang-after 1s`, on the stand-in CUPTI. usage: pretend_hangs WORD...

#include <cupti_callbacks.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <future>
#include <iterator>
#include <map>
#include <string>
#include <thread>

#include "stand_in/cupti.hpp"
#include "stand_in/machine.hpp"

void compile_for(std::chrono::milliseconds time);

namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds stall = 4s;

void launch(const char* kernel, std::chrono::nanoseconds time) { stand_in_launch(kernel, time.count()); }

void step() {
  launch("_Z7forwardPf", 5ms);
  launch("backward", 5ms);
  stand_in_wait();
}

void train() {
  for (int i = 0; i < 50; ++i) step();
}

/// Ranks start at different times, and no real collective keeps them in step.
void train_until_all_arrive() {
  namespace fs = std::filesystem;
  const char* ranks = std::getenv("WORLD_SIZE");
  if (ranks == nullptr) std::abort();
  fs::create_directories("arrived/" + std::to_string(::getpid()));
  while (std::distance(fs::directory_iterator("arrived"), fs::directory_iterator()) < std::stoi(ranks))
    step();
}

void spin_in(const char* kernel, std::chrono::milliseconds time = stall) {
  launch("before", 1ms);
  launch(kernel, time);
  for (int i = 0; i < 40; ++i) launch("behind", 1ms);
  stand_in_wait();
}

/// These share their events.
void launch_library_kernels() {
  for (int i = 0; i < 5; ++i) launch("_ZN2at6native18elementwise_kernelEv", 1ms);
}

void spin_among_library_kernels() {
  launch_library_kernels();
  launch("_Z4spinv", 2 * stall);
  launch_library_kernels();
  stand_in_wait();
}

void count_events(const char* kernel, std::chrono::nanoseconds time) {
  const long before = stand_in::state().events_recorded;
  for (int i = 0; i < 1280; ++i) launch(kernel, time);
  std::printf("%ld\n", stand_in::state().events_recorded - before);
}

void spin_in_graph() {
  stand_in_begin_capture();
  launch_library_kernels();
  launch("_Z4spinv", stall);
  stand_in_end_capture();
  stand_in_launch_graph();
  stand_in_wait();
}

void wait_for_batch() {
  std::promise<void> batch;
  std::thread loader([&batch] {
    std::this_thread::sleep_for(stall);
    batch.set_value();
  });
  batch.get_future().wait();
  loader.join();
}

void sleep_soundly() {
  const auto began = std::chrono::steady_clock::now();
  const unsigned left = ::sleep(4);
  std::printf("slept %s\n",
              left == 0 && std::chrono::steady_clock::now() - began >= 4s ? "soundly" : "badly");
}

void fault() {
  launch("harmless", 1ms);
  stand_in_wait();
  stand_in_fault();
  launch("scatter", 1us);
  for (int i = 0; i < 100; ++i) launch("innocent", 1us);
  stand_in_wait();
}

void crawl() {
  for (int i = 0; i < 10; ++i) launch("slow", 400ms);
  stand_in_wait();
}

void pause_then_long_kernel() {
  for (int i = 0; i < 3; ++i) {
    std::this_thread::sleep_for(700ms);
    launch("long", 700ms);
    stand_in_wait();
  }
}

void load_many_modules() {
  for (int i = 0; i < 80; ++i) stand_in_load_module([] { std::this_thread::sleep_for(stall / 80); });
}

void run_in_shell(const std::string& command) {
  std::printf("%d\n", std::system(command.c_str()));  // NOLINT(bugprone-command-processor)
}

/// As a context does. The file is the test's own.
void map_device() {
  const int device = ::open("dev/nvidia-uvm", O_RDONLY);
  if (device < 0 || ::mmap(nullptr, 1, PROT_READ, MAP_PRIVATE, device, 0) == MAP_FAILED) std::abort();
}

void be_suspended() {
  run_in_shell("(sleep 3; kill -CONT " + std::to_string(::getpid()) + ") &");
  std::raise(SIGSTOP);
}

}  // namespace

int main(int argc, char** argv) {
  stand_in_use_real_time();
  const char* injection = std::getenv("CUDA_INJECTION64_PATH");
  // NOLINTNEXTLINE(clang-analyzer-optin.taint.GenericTaint): that is what the driver does
  void* library = injection != nullptr ? dlopen(injection, RTLD_NOW) : nullptr;
  if (library != nullptr) reinterpret_cast<int (*)()>(dlsym(library, "InitializeInjection"))();

  const std::map<std::string, std::function<void()>> acts{
      {"train", train},
      {"meet", train_until_all_arrive},
      {"spin", [] { spin_in("_Z4spinv"); }},
      {"spin_until_killed", [] { spin_in("_Z4spinv", 1min); }},
      {"collective", [] { spin_in("ncclDevKernel_AllReduce_Sum_f32_RING_LL"); }},
      {"library", launch_library_kernels},
      {"spin_among_library", spin_among_library_kernels},
      {"short_products", [] { count_events("nvjet_tst_64x8", 0ns); }},
      {"long_products", [] { count_events("nvjet_tst_64x8", 10s); }},
      {"built_in_attention", [] { count_events("_ZN13pytorch_flash16flash_fwd_kernelEv", 0ns); }},
      {"other_attention", [] { count_events("_ZN5flash16flash_fwd_kernelEv", 0ns); }},
      {"graph", spin_in_graph},
      {"starve", wait_for_batch},
      {"sleep", sleep_soundly},
      {"compile", [] { stand_in_load_module([] { compile_for(stall); }); }},
      {"load_many", load_many_modules},
      {"load_one", [] { stand_in_load_module([] { std::this_thread::sleep_for(stall); }); }},
      {"fault", fault},
      {"crawl", crawl},
      {"pause", pause_then_long_kernel},
      {"suspend", be_suspended},
      {"blind", [] { stand_in_go_blind(true); }},
      {"queue",
       [] {
         launch("unfinished", 1h);
         std::this_thread::sleep_for(600ms);
       }},
      {"die", [] { std::raise(SIGKILL); }},
      {"vanish", [] { std::_Exit(EXIT_SUCCESS); }},
      {"polite", [] { std::signal(SIGTERM, [](int) { std::_Exit(EXIT_SUCCESS); }); }},
      {"stubborn", [] { std::signal(SIGTERM, SIG_IGN); }},
      {"forever", [] { std::this_thread::sleep_for(1min); }},
      {"parent", [argv] { run_in_shell(argv[0] + std::string(" train crawl train train train")); }},
      {"profiling_parent", [argv] { run_in_shell(argv[0] + std::string(" profile sleep")); }},
      {"unwatched_parent",
       [argv] {
         run_in_shell(std::string("env -u CUDA_INJECTION64_PATH ") + argv[0] + " map_device sleep");
       }},
      {"map_device", map_device},
      {"profile", [] {
         CUpti_SubscriberHandle subscriber = nullptr;
         std::printf(
             "the profiler got %d\n",
             cuptiSubscribe(
                 &subscriber, [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {}, nullptr));
       }}};
  for (int i = 1; i < argc; ++i) acts.at(argv[i])();
}
