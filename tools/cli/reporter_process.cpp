#include "cli/reporter_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <optional>
#include <string_view>

#include "cli/child_process.hpp"
#include "cli/hang_reporter.hpp"
#include "cli/window_reporter.hpp"
#include "common/find_program.hpp"
#include "common/messages.hpp"
#include "common/processes.hpp"
#include "common/subprocess.hpp"

namespace command {
namespace {

namespace fs = std::filesystem;

constexpr int pause_ms = 50;
/// This file is made in the run's directory if the command could not be started.
constexpr const char* unstarted_mark = "/unstarted";

/// Whoever picks processes by the command's words, as `pkill -f train.py` does, must pick only the job's.
void drop_commands_words() {
  const std::size_t length = gpuguard::detail::read_system_file("/proc/self/cmdline").size();
  constexpr std::string_view title = "gpuguard";
  if (length <= title.size()) return;
  std::memset(program_invocation_name, 0, length);
  title.copy(program_invocation_name, title.size());
}

/// Whoever is at the other end of a pipe, or waits for a lock, must see the command close it.
void let_go_of_commands_files(const result_files& files) {
  const gpuguard::detail::file_descriptor nothing(::open("/dev/null", O_RDWR | O_CLOEXEC));
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc/self/fd", ignored)) {
    const int descriptor = std::stoi(entry.path().filename());
    // Our own are closed on `exec`, so no inherited one is.
    if (descriptor != STDERR_FILENO && ::fcntl(descriptor, F_GETFD) == 0 && !files.writes_to(descriptor))
      ::dup2(nothing.get(), descriptor);
  }
}

void remove_directory(const arranged_run& run) {
  std::error_code ignored;
  fs::remove_all(run.directory, ignored);
}

[[noreturn]] void end_reporting(std::optional<window_reporter>& reporter, const arranged_run& run) {
  const std::string interpreter =
      reporter->has_seen_cuda() ? ""
                                : common::interpreter_of(common::find_program(run.options.command.front()));
  remove_directory(run);
  if (!interpreter.empty()) reporter->judge_environment(interpreter);
  reporter.reset();
  std::_Exit(EXIT_SUCCESS);
}

bool was_told_to_end() {
  sigset_t term;
  sigemptyset(&term);
  sigaddset(&term, SIGTERM);
  const timespec at_once{};
  return ::sigtimedwait(&term, nullptr, &at_once) == SIGTERM;
}

/// `ready` is closed once no signal or search that is meant for the job can find this process.
[[noreturn]] void report_beside(pid_t command, int ready, const arranged_run& run) {
  sigset_t all;
  sigfillset(&all);
  ::sigprocmask(SIG_SETMASK, &all, nullptr);
  ::setsid();
  drop_commands_words();
  let_go_of_commands_files(run.files);
  const gpuguard::detail::file_descriptor directory = gpuguard::detail::open_for_reading(run.directory);
  ::flock(directory.get(), LOCK_EX);
  const std::uint64_t start = common::look_up_process(command).value_or(common::process_entry()).start;
  // It only spares the last pause, so kernels before 5.3 do without it.
  constexpr long pidfd_open = 434;
  pollfd end{static_cast<int>(::syscall(pidfd_open, command, 0)), POLLIN, 0};
  ::close(ready);

  std::optional<window_reporter> reporter(std::in_place, run.directory, run.options, run.files);
  while (::poll(&end, 1, pause_ms) <= 0 && !common::has_ended(command, start)) {
    // A scheduler signals all of a job's processes, and kills the rest as soon as the command has gone.
    was_told_to_end() ? reporter->report_everything() : reporter->report_news();
  }
  if (::access((run.directory + unstarted_mark).c_str(), F_OK) == 0) {
    remove_directory(run);
    std::_Exit(EXIT_SUCCESS);
  }
  reporter->report_end();
  end_reporting(reporter, run);
}

/// Reports until its parent sends the command's status, or ends.
[[noreturn]] void report_while_open(const common::forked_process& self, pid_t command,
                                    const arranged_run& run) {
  ::setsid();
  std::optional<window_reporter> reporter(std::in_place, run.directory, run.options, run.files);
  std::optional<hang_reporter> hangs;
  if (run.options.hang_after.count() > 0) hangs.emplace(run.directory, command, run.options);
  for (pollfd end{self.socket, POLLIN, 0}; ::poll(&end, 1, pause_ms) <= 0;) {
    if (hangs) hangs->report_news();
    reporter->report_news();
  }
  const std::optional<int> status = self.receive();
  reporter->report_end();
  if (hangs) hangs->report_end(status);
  end_reporting(reporter, run);
}

}  // namespace

void become_reported_command(const arranged_run& run) {
  const pid_t command = ::getpid();
  const common::forked_process middle = common::fork_with_socket();
  // The reporter is a grandchild, or the command would have a child that it knows nothing of.
  const pid_t reporter = middle.id == 0 ? ::fork() : middle.id;
  if (reporter == 0) report_beside(command, middle.socket, run);
  if (reporter < 0) {
    common::say(std::string("there will be no report: ") + std::strerror(errno));
    remove_directory(run);
  }
  if (middle.id == 0) std::_Exit(EXIT_SUCCESS);
  // Nothing is sent: the reporter closes its end when it is ready.
  static_cast<void>(middle.receive());
  middle.close();
  if (middle.id > 0) ::waitpid(middle.id, nullptr, 0);
  try {
    become(run.options.command);
  } catch (const std::exception&) {
    gpuguard::detail::write_whole(run.directory + unstarted_mark, O_CREAT, "");
    throw;
  }
}

void supervise_reported_command(const arranged_run& run) try {
  drop_commands_words();
  child_process child(run.options.command);
  let_go_of_commands_files(run.files);
  const common::forked_process reporter = common::fork_with_socket();
  if (reporter.id == 0) report_while_open(reporter, child.id(), run);
  if (reporter.id < 0) common::say(std::string("there will be no report: ") + std::strerror(errno));
  child.wait();
  const bool was_killed = ::access((run.directory + killed_mark).c_str(), F_OK) == 0;
  if (reporter.id > 0 && !reporter.send(child.status())) common::say("there will be no last report");
  reporter.close();
  if (reporter.id > 0) wait_unless_interrupted(reporter.id);
  remove_directory(run);
  // timeout(1) has the same status.
  constexpr int out_of_time = 124;
  if (was_killed) std::_Exit(out_of_time);
  child.end_likewise();
} catch (const std::exception&) {
  remove_directory(run);
  throw;
}

}  // namespace command
