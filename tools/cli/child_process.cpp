#include "cli/child_process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>
#include <utility>

#include "common/input.hpp"
#include "common/subprocess.hpp"

namespace command {
namespace {

sigset_t all_signals() {
  sigset_t all;
  sigfillset(&all);
  return all;
}

[[noreturn]] void fail_to_start(const std::string& program, int code) {
  throw common::input_error("cannot run " + program + ": " +
                            (code == ENOENT ? "no such command" : std::strerror(code)));
}

/// A child that SIGKILL takes along with its parent.
pid_t fork_dependent() {
  const pid_t parent = ::getpid();
  const pid_t id = ::fork();
  if (id == 0 && (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != parent)) std::_Exit(EXIT_FAILURE);
  return id;
}

void dismiss(pid_t child) {
  if (child > 0 && ::kill(child, SIGKILL) == 0) ::waitpid(child, nullptr, 0);
}

/// One bit for each signal.
std::uint64_t pending_in(pid_t process) {
  std::ifstream status("/proc/" + std::to_string(process) + "/status");
  for (std::string line; std::getline(status, line);) {
    if (line.rfind("ShdPnd:", 0) == 0) return std::stoull(line.substr(7), nullptr, 16);
  }
  return 0;
}

}  // namespace

void survive_failed_writes() {
  for (const int signal : {SIGPIPE, SIGXFSZ}) {
    // Unlike SIG_IGN, a handler does not outlast `exec`.
    if (std::signal(signal, [](int) {}) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

void become(const std::vector<std::string>& command) {
  common::execute(command);
  fail_to_start(command.front(), errno);
}

child_process::child_process(const std::vector<std::string>& command) {
  std::array<int, 2> failure{};
  if (::pipe2(failure.data(), O_CLOEXEC) != 0) fail_to_start(command.front(), errno);
  const sigset_t all = all_signals();
  sigset_t inherited_mask;
  ::sigprocmask(SIG_SETMASK, &all, &inherited_mask);
  // Were it ignored, there would be no status to wait for.
  const auto inherited_handler = std::signal(SIGCHLD, SIG_DFL);

  // Its id then lies next to ours, so a sender that goes by ids reaches it next.
  replace_witness();
  id_ = fork_dependent();
  if (id_ == 0) {
    std::signal(SIGCHLD, inherited_handler);
    ::sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
    common::execute(command);
    const int code = errno;
    std::_Exit(::write(failure[1], &code, sizeof code) > 0 ? EXIT_FAILURE : 2);
  }
  int code = errno;
  ::close(failure[1]);
  const bool has_failed = id_ < 0 || ::read(failure[0], &code, sizeof code) > 0;
  ::close(failure[0]);
  if (has_failed) fail_to_start(command.front(), code);
}

/// A signal does not say whether it was sent to us alone, or to the command too, as a terminal's and a
/// scheduler's are. So an idle process stands in the command's group with all signals blocked: what is
/// pending there went to the command too. It is another program, so that `pkill gpuguard` does not reach it.
void child_process::replace_witness() {
  dismiss(witness_);
  witnessed_group_ = ::getpgid(id_);
  witness_ = fork_dependent();
  if (witness_ != 0) return;
  if (witnessed_group_ != ::getpgrp() && ::setpgid(0, witnessed_group_) != 0) ::setpgid(0, 0);
  // It must keep none of the command's pipes open.
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored))
    ::fcntl(std::stoi(entry.path().filename()), F_SETFD, FD_CLOEXEC);
  common::execute({"sleep", "2147483647"});
  std::_Exit(EXIT_FAILURE);
}

void child_process::pass_on(int signal) {
  using namespace std::chrono_literals;
  const std::uint64_t bit = std::uint64_t{1} << static_cast<unsigned>(signal - 1);
  // A scheduler signals a job's processes one after another.
  for (const auto deadline = std::chrono::steady_clock::now() + 250ms;
       ((pending_in(witness_) | sent_to_everyone_) & bit) == 0 &&
       std::chrono::steady_clock::now() < deadline;)
    std::this_thread::sleep_for(2ms);
  const bool has_left_group = ::getpgid(id_) != witnessed_group_;
  if (const std::uint64_t witnessed = pending_in(witness_)) {
    sent_to_everyone_ |= witnessed;
    replace_witness();
  }
  if ((sent_to_everyone_ & bit) == 0 || has_left_group) ::kill(id_, signal);
  sent_to_everyone_ &= ~bit;
}

void child_process::wait() {
  const sigset_t all = all_signals();
  bool is_stopped = false;
  bool was_told_to_stop = false;
  while (true) {
    const pid_t changed = ::waitpid(id_, &status_, WNOHANG | WUNTRACED | WCONTINUED);
    if (changed < 0 || (changed > 0 && (WIFEXITED(status_) || WIFSIGNALED(status_)))) break;
    if (changed > 0) is_stopped = WIFSTOPPED(status_);
    // The shell must see its job stop.
    if (is_stopped && std::exchange(was_told_to_stop, false)) ::raise(SIGSTOP);
    const bool had_witnessed = pending_in(witness_) != 0 || sent_to_everyone_ != 0;
    const timespec patience{0, had_witnessed ? 300'000'000 : 50'000'000};
    const int signal = changed > 0 ? 0 : ::sigtimedwait(&all, nullptr, &patience);
    if (signal > 0 && signal != SIGCHLD) pass_on(signal);
    // A signal to our children alone must not hide the next one to us, and the command may have changed its
    // group.
    if (signal < 0 && errno == EAGAIN && (had_witnessed || ::getpgid(id_) != witnessed_group_)) {
      sent_to_everyone_ = 0;
      replace_witness();
    }
    was_told_to_stop = was_told_to_stop || signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU;
  }
  dismiss(witness_);
}

void wait_unless_interrupted(pid_t helper) {
  const sigset_t all = all_signals();
  // What is pending now was meant for the command.
  for (const timespec at_once{}; ::sigtimedwait(&all, nullptr, &at_once) > 0;) continue;
  while (::waitpid(helper, nullptr, WNOHANG) == 0) {
    const int signal = ::sigwaitinfo(&all, nullptr);
    if (signal == SIGINT || signal == SIGTERM || signal == SIGHUP) ::kill(helper, SIGKILL);
  }
}

void child_process::end_likewise() const {
  if (WIFEXITED(status_)) std::_Exit(WEXITSTATUS(status_));
  const int signal = WTERMSIG(status_);
  // Our core must not take the place of the command's.
  ::prctl(PR_SET_DUMPABLE, 0);
  std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  ::sigprocmask(SIG_UNBLOCK, &only, nullptr);
  ::raise(signal);
  // The first process of a container cannot signal itself.
  std::_Exit(128 + signal);
}

}  // namespace command
