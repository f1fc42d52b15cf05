#include "stacks/thread_stacks.hpp"

#include <execinfo.h>
#include <linux/futex.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <mutex>
#include <thread>

#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/files.hpp>
#include <gpuguard/detail/base/loader.hpp>

#include "common/fork_gate.hpp"
#include "common/processes.hpp"

namespace stacks {
namespace {

using namespace std::chrono_literals;
using namespace gpuguard::detail;

/// By default it is ignored, so one that comes late does nothing.
constexpr int stack_signal = SIGURG;

/// What a sleeping thread is in.
struct system_call {
  long number = -1;
  std::array<std::uint64_t, 6> arguments{};
  std::uint64_t next_instruction = 0;
};

struct stack_request {
  std::atomic<std::uint32_t> wanted_of{0};
  /// This call is made again if the signal cuts it short.
  std::atomic<long> call{-1};
  std::atomic<std::uint64_t> next_instruction{0};
  std::array<void*, 128> frames{};
  std::atomic<int> count{-1};
};

stack_request request;

system_call system_call_of(std::uint32_t thread) {
  const std::vector<std::string> words =
      split(read_system_value(cat("/proc/self/task/", thread, "/syscall")), " ");
  system_call call;
  if (words.size() != call.arguments.size() + 3) return call;
  call.number = parse_integer<long>(words.front()).value_or(-1);
  for (std::size_t i = 0; i < call.arguments.size(); ++i)
    call.arguments[i] = std::strtoull(words[i + 1].c_str(), nullptr, 16);
  call.next_instruction = std::strtoull(words.back().c_str(), nullptr, 16);
  return call;
}

/// It says whether the kernel repeats the call after a handler with SA_RESTART.
bool kernel_restarts(const system_call& call) {
  if (call.number == SYS_futex) return call.arguments[3] == 0;
  // A socket may have a time limit.
  struct stat file {};
  if (call.number == SYS_read || call.number == SYS_write)
    return ::fstat(static_cast<int>(call.arguments[0]), &file) == 0 && S_ISFIFO(file.st_mode);
  return call.number == SYS_wait4 || call.number == SYS_waitid || call.number == SYS_flock;
}

/// These fail with EINTR, but made again with the same arguments they end when they would have.
bool can_be_restarted([[maybe_unused]] const system_call& call) {
#ifdef __x86_64__
  const auto& arguments = call.arguments;
  if (call.number == SYS_futex)
    return (arguments[1] & static_cast<std::uint64_t>(FUTEX_CMD_MASK)) == FUTEX_WAIT_BITSET;
  if (call.number == SYS_clock_nanosleep)
    return (arguments[1] & TIMER_ABSTIME) != 0 || arguments[2] == arguments[3];
  return call.number == SYS_poll && static_cast<int>(arguments[2]) < 0;
#else
  return false;
#endif
}

void restart([[maybe_unused]] ucontext_t& interrupted) {
#ifdef __x86_64__
  greg_t* registers = interrupted.uc_mcontext.gregs;
  if (registers[REG_RAX] != -EINTR ||
      static_cast<std::uint64_t>(registers[REG_RIP]) != request.next_instruction)
    return;
  constexpr greg_t instruction_bytes = 2;
  registers[REG_RAX] = request.call;
  registers[REG_RIP] -= instruction_bytes;
#endif
}

void give_own_stack(int, siginfo_t*, void* interrupted) {
  std::uint32_t own = thread_id();
  if (!request.wanted_of.compare_exchange_strong(own, 0)) return;
  const int error = errno;
  restart(*static_cast<ucontext_t*>(interrupted));
  request.count = ::backtrace(request.frames.data(), static_cast<int>(request.frames.size()));
  errno = error;
}

/// One that only runs now and then could go to sleep just before the signal comes.
bool keeps_running(std::uint32_t thread) {
  for (int looks = 0; looks < 5; ++looks) {
    if (!common::is_running(thread)) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

/// Returns whether the thread has answered.
bool ask(std::uint32_t thread) {
  struct sigaction before {};
  struct sigaction ours {};
  ours.sa_sigaction = give_own_stack;
  ours.sa_flags = SA_SIGINFO | SA_RESTART;
  if (::sigaction(stack_signal, nullptr, &before) != 0 || before.sa_handler != SIG_DFL) return false;
  ::sigaction(stack_signal, &ours, nullptr);
  request.count = -1;
  request.wanted_of = thread;
  ::syscall(SYS_tgkill, ::getpid(), thread, stack_signal);
  for (int waited_ms = 0; waited_ms < 100 && request.count < 0; ++waited_ms) std::this_thread::sleep_for(1ms);
  ::sigaction(stack_signal, &before, nullptr);
  if (request.wanted_of.exchange(0) != 0) request.count = 0;
  return request.count > 0;
}

/// Unlike `dladdr`, this does not wait for a thread that is stuck inside `dlopen`.
std::vector<stack_frame> locate_frames() {
  std::vector<stack_frame> frames(static_cast<std::size_t>(request.count.load()));
  const std::unique_lock no_fork(common::fork_gate(), std::chrono::system_clock::now() + 50ms);
  visit_mapped_modules([&frames](const mapped_module& module) {
    for (std::size_t i = 0; i < frames.size(); ++i) {
      // Within the call, not after it.
      const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(request.frames[i]) - 1;
      if (holds_address(module, address))
        frames[i] = {module.dlpi_name[0] != '\0' ? module.dlpi_name : "/proc/self/exe",
                     address - module.dlpi_addr};
    }
    return true;
  });
  return frames;
}

}  // namespace

void prepare_to_read_stacks() {
  // Its first use loads a library.
  request.count = ::backtrace(request.frames.data(), 1);
}

std::vector<stack_frame> stack_of(std::uint32_t thread, bool is_in_cuda_call) {
  // A handler that never finished may still write its answer.
  if (request.count < 0) return {};
  const system_call call = system_call_of(thread);
  const bool must_restart = !kernel_restarts(call) && can_be_restarted(call);
  request.call = call.number;
  request.next_instruction = must_restart ? call.next_instruction : 0;
  // CUDA's own waits expect signals.
  const bool is_safe = is_in_cuda_call || must_restart || kernel_restarts(call) || keeps_running(thread);
  return is_safe && ask(thread) ? locate_frames() : std::vector<stack_frame>();
}

}  // namespace stacks
