#include "cli/run_command.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include <gpuguard/explain.hpp>
#include <gpuguard/files.hpp>
#include <gpuguard/detail/base/environment.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/checks/check_table.hpp>
#include <gpuguard/detail/checks/elf_file.hpp>
#include <gpuguard/detail/record/other_profilers.hpp>

#include "cli/child_process.hpp"
#include "cli/reporter_process.hpp"
#include "common/find_program.hpp"
#include "common/input.hpp"
#include "common/messages.hpp"
#include "common/subprocess.hpp"
#include "hangs/state_folder.hpp"

namespace command {
namespace {

namespace fs = std::filesystem;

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
  common::say(std::string("the start-up checks could not be made: ") + failure.what());
  return true;
}

/// The checks run in a process of their own, so that no part of CUDA stays behind in this one. The verdict
/// comes through a socket: a process that is stuck in the driver cannot be waited for.
bool host_is_ready(const std::string& program, const gpuguard::requirements& needs) {
  const common::forked_process checker = common::fork_with_socket();
  if (checker.id == 0)
    std::_Exit(checker.send(passes_checks(program, needs) ? 1 : 0) ? EXIT_SUCCESS : EXIT_FAILURE);
  const std::optional<int> is_ready = checker.receive();
  if (!is_ready) common::say("the start-up checks did not finish");
  checker.close();
  for (int waited_ms = 0; checker.id > 0 && waited_ms < 2000 && ::waitpid(checker.id, nullptr, WNOHANG) == 0;
       ++waited_ms)
    ::usleep(1000);
  return is_ready != 0;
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

/// Nsight Compute, which the command may start at any depth, refuses to run if CUDA_INJECTION64_PATH is the
/// plain path of a file, as a second tool would disturb it. Ours does nothing under it. So the path is given
/// in a form that only `dlopen` follows: from the driver's directory up to the root, and down again.
std::string for_loader_only(const std::string& absolute_path) {
  constexpr int deepest_directory = 24;
  std::string path = "$ORIGIN";
  for (int i = 0; i < deepest_directory; ++i) path += "/..";
  return path + absolute_path;
}

/// Makes the `directory` through which the command's processes hand over their recordings. Returns why they
/// cannot be recorded, if so.
std::string arrange_injection(const run_options& options, std::string& directory) {
  if (const char* tool = gpuguard::detail::outer_tool()) return std::string(tool) + " has started gpuguard";
  if (const char* other = std::getenv("CUDA_INJECTION64_PATH"); other != nullptr && *other != '\0')
    return std::string("another profiler has set CUDA_INJECTION64_PATH=") + other;
  const std::string library = find_injected_library();
  if (library.empty()) return "libgpuguard-inject.so is missing; install gpuguard again";
  std::error_code failure;
  const fs::path temporary = fs::temp_directory_path(failure);
  directory = fs::absolute((failure ? "/tmp" : temporary) / "gpuguard-XXXXXX", failure);
  if (::mkdtemp(directory.data()) == nullptr)
    return "cannot make " + directory + ": " + std::strerror(errno) + "; set TMPDIR";

  const common::schedule& times = options.times;
  const std::string schedule = std::to_string(times.after.count()) + " " +
                               std::to_string(times.length.count()) + " " +
                               std::to_string(times.every.count());
  ::setenv(common::directory_variable, directory.c_str(), 1);
  ::setenv(common::schedule_variable, schedule.c_str(), 1);
  if (options.hang_after.count() > 0) {
    ::setenv(common::hang_after_variable, std::to_string(options.hang_after.count()).c_str(), 1);
    ::setenv(common::state_variable, options.state.c_str(), 1);
  }
  ::setenv("CUDA_INJECTION64_PATH", for_loader_only(library).c_str(), 1);
  ::setenv("NVTX_INJECTION64_PATH", library.c_str(), 0);
  return {};
}

/// The first process of a container would adopt the reporter, and its end would kill that.
bool must_stay_as_parent(const run_options& options) {
  int adopts_orphans = 0;
  ::prctl(PR_GET_CHILD_SUBREAPER, &adopts_orphans);
  return options.hang_after.count() > 0 || ::getpid() == 1 || adopts_orphans != 0;
}

}  // namespace

doctor::exit_status run(const run_options& options) {
  result_files files(options);
  // One rank answers for its own files, and of several hosts the first for all.
  const bool is_later_host = gpuguard::detail::host_in_job() > 0;
  constexpr int no_ranks_file = -1;
  const std::optional<int> rank = gpuguard::detail::job_rank();
  files.set_aside_earlier_results(rank || !is_later_host ? rank : no_ranks_file);
  const gpuguard::detail::stdx::scope_exit if_not_started([&files] { files.tell_what_is_missing(); });
  const std::string program = common::find_program(options.command.front());
  if (program.empty())
    throw common::input_error("cannot run " + options.command.front() + ": no such command");
  if (!host_is_ready(program, options.needs)) {
    common::say(options.command.front() + " was not started");
    return doctor::check_failed;
  }
  hangs::note_new_run(options.state);
  std::string directory;
  if (const std::string problem = arrange_injection(options, directory); !problem.empty()) {
    common::say(
        (options.hang_after.count() > 0 ? "not recording, and not watching for hangs: " : "not recording: ") +
        problem);
    files.tell_what_is_missing();
    become(options.command);
  }
  if (must_stay_as_parent(options)) supervise_reported_command({options, files, directory});
  become_reported_command({options, files, directory});
}

}  // namespace command
