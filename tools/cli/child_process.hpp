#pragma once

#include <sys/types.h>

#include <csignal>
#include <cstdint>
#include <string>
#include <vector>

namespace command {

/// Keeps a closed pipe or a limit on files' sizes from ending this process. The command still inherits what
/// this process did.
void survive_failed_writes();

/// Replaces this process with the command. Returns only with an `input_error`.
[[noreturn]] void become(const std::vector<std::string>& command);

/// A command that gets the signals which are meant for it, each once. From its start on, this process takes
/// none itself, and nor does any that it forks.
class child_process {
 public:
  /// Throws `input_error` if it cannot be started.
  explicit child_process(const std::vector<std::string>& command);

  /// Passes signals on until the command has ended.
  void wait();

  [[nodiscard]] pid_t id() const { return id_; }
  /// After `wait`, it is the status as `waitpid` gives it.
  [[nodiscard]] int status() const { return status_; }

  /// It ends this process with the command's status, or by its signal.
  [[noreturn]] void end_likewise() const;

 private:
  void pass_on(int signal);
  void replace_witness();

  pid_t id_ = 0;
  pid_t witness_ = 0;
  pid_t witnessed_group_ = 0;
  std::uint64_t sent_to_everyone_ = 0;
  int status_ = 0;
};

/// `helper` was forked after a `child_process`. A signal to end kills it.
void wait_unless_interrupted(pid_t helper);

}  // namespace command
