#include "run_command.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>

#include <gpuguard/detail/elf/elf_file.hpp>
#include <gpuguard/detail/preflight/enforce.hpp>
#include <gpuguard/files/file_snapshot.hpp>
#include <gpuguard/preflight/judge.hpp>

#include "child_process.hpp"
#include "hang_reporter.hpp"
#include "input_error.hpp"
#include "output_path.hpp"
#include "python_inputs.hpp"
#include "say.hpp"
#include "window_reporter.hpp"

namespace command {
namespace {

namespace fs = std::filesystem;

/// Where the shell would find it; empty if nowhere.
std::string find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return ::access(name.c_str(), F_OK) == 0 ? name : "";
  const char* path = std::getenv("PATH");
  std::istringstream directories(path != nullptr ? path : "/bin:/usr/bin");
  for (std::string directory; std::getline(directories, directory, ':');) {
    std::string candidate = (fs::path(directory.empty() ? "." : directory) / name).string();
    if (std::error_code ignored;
        fs::is_regular_file(candidate, ignored) && ::access(candidate.c_str(), X_OK) == 0)
      return candidate;
  }
  return {};
}

bool is_elf(const std::string& path) {
  const gpuguard::detail::file_descriptor file = gpuguard::detail::open_for_reading(path);
  const auto bytes = gpuguard::detail::byte_range::of(file);
  return bytes && has_elf_magic(*bytes);
}

bool passes_checks(const std::string& program, gpuguard::requirements needs) try {
  gpuguard::file_selection files;
  if (is_elf(program)) files.paths = {program};
  gpuguard::snapshot host = gpuguard::take_snapshot_of(files, needs);
  // Which cuDNN an interpreter or a launcher will load shows only from inside, as do the CPUs that a rank
  // gets.
  if (host.modules->empty() && host.libraries.empty()) needs.cudnn = gpuguard::usage::unused;
  host.cpu = {};
  const gpuguard::report result = gpuguard::judge(host, needs);
  gpuguard::detail::print_if_any(result, gpuguard::status::warn);
  return result.ok();
} catch (const std::exception& failure) {
  say(std::string("the start-up checks could not be made: ") + failure.what());
  return true;
}

/// In a process of its own, so that no part of CUDA stays behind in this one. The verdict comes through a
/// pipe: a process that is stuck in the driver cannot be waited for.
bool host_is_ready(const std::string& program, const gpuguard::requirements& needs) {
  std::array<int, 2> verdict{-1, -1};
  const pid_t checker = ::pipe2(verdict.data(), O_CLOEXEC) == 0 ? ::fork() : -1;
  bool is_ready = true;
  if (checker == 0) {
    is_ready = passes_checks(program, needs);
    std::_Exit(::write(verdict[1], &is_ready, 1) == 1 ? EXIT_SUCCESS : EXIT_FAILURE);
  }
  ::close(verdict[1]);
  if (::read(verdict[0], &is_ready, 1) != 1) say("the start-up checks did not finish");
  ::close(verdict[0]);
  for (int waited_ms = 0; checker > 0 && waited_ms < 2000 && ::waitpid(checker, nullptr, WNOHANG) == 0;
       ++waited_ms)
    ::usleep(1000);
  return is_ready;
}

/// Beside this program in a build tree, and under the library directory of an install. Empty if it is
/// missing.
std::string find_injected_library() {
  std::error_code ignored;
  const fs::path own_directory = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  for (const char* place : {".", INSTALLED_LIBRARIES}) {
    const fs::path library = (own_directory / place / "libgpuguard-inject.so").lexically_normal();
    if (fs::exists(library, ignored)) return library;
  }
  return {};
}

[[noreturn]] void step_aside(const std::string& reason, const run_options& options) {
  say((options.hang_after.count() > 0 ? "not recording, and not watching for hangs: " : "not recording: ") +
      reason);
  become(options.command);
}

/// Makes the directory through which the command's processes hand over their recordings, and returns it.
std::string arrange_injection(const run_options& options) {
  if (const char* other = std::getenv("CUDA_INJECTION64_PATH"); other != nullptr && *other != '\0') {
    step_aside(std::string("another profiler has set CUDA_INJECTION64_PATH=") + other, options);
  }
  const std::string library = find_injected_library();
  if (library.empty()) step_aside("libgpuguard-inject.so is missing; install gpuguard again", options);
  std::error_code failure;
  const fs::path temporary = fs::temp_directory_path(failure);
  std::string directory = fs::absolute((failure ? "/tmp" : temporary) / "gpuguard-XXXXXX", failure);
  if (::mkdtemp(directory.data()) == nullptr)
    step_aside("cannot make " + directory + ": " + std::strerror(errno) + "; set TMPDIR", options);

  const inject::schedule& times = options.times;
  const std::string schedule = std::to_string(times.after.count()) + " " +
                               std::to_string(times.length.count()) + " " +
                               std::to_string(times.every.count());
  ::setenv(inject::directory_variable, directory.c_str(), 1);
  ::setenv(inject::schedule_variable, schedule.c_str(), 1);
  if (options.hang_after.count() > 0) {
    ::setenv(inject::hang_after_variable, std::to_string(options.hang_after.count()).c_str(), 1);
    ::setenv(inject::state_variable, options.state.c_str(), 1);
  }
  ::setenv("CUDA_INJECTION64_PATH", library.c_str(), 1);
  ::setenv("NVTX_INJECTION64_PATH", library.c_str(), 0);
  return directory;
}

/// So that whoever is at the other end of a pipe sees the command close it.
void let_go_of(int descriptor) {
  const int nothing = ::open("/dev/null", O_RDWR);
  if (nothing < 0 || nothing == descriptor) return;
  ::dup2(nothing, descriptor);
  ::close(nothing);
}

/// The interpreter that runs `program`, such as torchrun's; empty if it is no Python program.
std::string interpreter_of(const std::string& program) {
  if (doctor::is_interpreter(program)) return program;
  std::string line(256, '\0');
  std::ifstream(program).read(line.data(), static_cast<std::streamsize>(line.size()));
  if (line.rfind("#!", 0) != 0) return {};
  for (const std::string& word : gpuguard::detail::split(line.substr(2, line.find('\n') - 2), " \t\r")) {
    if (std::string path = find_program(word); doctor::is_interpreter(path)) return path;
  }
  return {};
}

/// Reports until `running` brings the command's status, or is closed by the end of its parent.
[[noreturn]] void report_while_open(int running, pid_t command, const std::string& directory,
                                    const run_options& options) {
  window_reporter reporter(directory, options);
  std::optional<hang_reporter> hangs;
  if (options.hang_after.count() > 0) hangs.emplace(directory, command, options);
  constexpr int pause_ms = 50;
  for (pollfd end{running, POLLIN, 0}; ::poll(&end, 1, pause_ms) <= 0;) {
    if (hangs) hangs->report_news();
    reporter.report_news();
  }
  int status = 0;
  const bool has_status = ::read(running, &status, sizeof status) == sizeof status;
  reporter.report_end();
  if (hangs) hangs->report_end(has_status ? std::optional(status) : std::nullopt);
  const std::string interpreter =
      reporter.has_seen_cuda() ? "" : interpreter_of(find_program(options.command.front()));
  if (!interpreter.empty()) reporter.judge_environment(interpreter);
  std::error_code ignored;
  fs::remove_all(directory, ignored);
  std::_Exit(EXIT_SUCCESS);
}

/// The reports come from a third process, so that nothing which goes wrong with one can touch the command.
[[noreturn]] void supervise(child_process& child, const std::string& directory, const run_options& options) {
  let_go_of(STDIN_FILENO);
  using doctor::is_standard_output;
  if (!is_standard_output(options.json) && !is_standard_output(options.save) &&
      !is_standard_output(options.html))
    let_go_of(STDOUT_FILENO);
  std::array<int, 2> running{-1, -1};
  const pid_t reporter = ::pipe2(running.data(), O_CLOEXEC) == 0 ? ::fork() : -1;
  if (reporter == 0) {
    ::close(running[1]);
    report_while_open(running[0], child.id(), directory, options);
  }
  if (reporter < 0) say(std::string("there will be no report: ") + std::strerror(errno));
  child.wait();
  const bool was_killed = ::access((directory + killed_mark).c_str(), F_OK) == 0;
  if (const int status = child.status(); reporter > 0 && ::write(running[1], &status, sizeof status) < 0)
    say("there will be no last report");
  ::close(running[1]);
  if (reporter > 0) wait_unless_interrupted(reporter);
  std::error_code ignored;
  fs::remove_all(directory, ignored);
  // As timeout(1) does.
  constexpr int out_of_time = 124;
  if (was_killed) std::_Exit(out_of_time);
  child.end_likewise();
}

}  // namespace

doctor::exit_status run(const run_options& options) {
  require_usable_outputs(options);
  const std::string program = find_program(options.command.front());
  if (program.empty())
    throw doctor::input_error("cannot run " + options.command.front() + ": no such command");
  if (!host_is_ready(program, options.needs)) {
    say(options.command.front() + " was not started");
    return doctor::check_failed;
  }
  const std::string directory = arrange_injection(options);
  try {
    child_process child(options.command);
    supervise(child, directory, options);
  } catch (const doctor::input_error&) {
    ::rmdir(directory.c_str());
    throw;
  }
}

}  // namespace command
