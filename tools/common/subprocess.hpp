// Starting other processes.

#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace common {

/// Replaces this process. It returns only if it fails, with `errno` set.
void execute(const std::vector<std::string>& command);

/// Another program, whose standard input stays open for as long as this object lives.
class piped_program {
 public:
  /// Throws `std::system_error` if it cannot be started.
  explicit piped_program(const std::vector<std::string>& command);
  piped_program(const piped_program&) = delete;
  piped_program& operator=(const piped_program&) = delete;
  /// Waits for it to end.
  ~piped_program();

  /// The next whole line of its standard output, or nothing once that has ended.
  [[nodiscard]] std::optional<std::string> read_line() const;

 private:
  pid_t id_ = 0;
  int input_ = -1;
  int output_ = -1;
};

/// One side of a `fork`, with a socket to the other side.
struct forked_process {
  /// It is what `fork` returns: 0 in the child, and negative with `errno` set if there is no child.
  pid_t id;
  /// It is closed by `exec`.
  int socket;

  /// It returns false if the other side has gone, and raises no SIGPIPE.
  [[nodiscard]] bool send(int value) const;
  /// It waits for a value, and returns nothing if the other side closes its socket first.
  [[nodiscard]] std::optional<int> receive() const;
  void close() const;
};

forked_process fork_with_socket();

}  // namespace common
