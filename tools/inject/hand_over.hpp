#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <chrono>
#include <string>
#include <utility>

namespace inject {

/// Leaves this process's files in the directory of `gpuguard run`. It prints nothing: the command does.
class hand_over {
 public:
  explicit hand_over(std::string directory) : directory_(std::move(directory)) {}

  /// False once `gpuguard run` has ended, and nobody would read the files.
  [[nodiscard]] bool is_wanted() const;

  void mark(int number, const char* suffix) const;
  [[nodiscard]] bool has(int number, const char* suffix) const;
  void remove(int number, const char* suffix) const;
  /// Returns false if the file could not be written.
  bool leave(int number, const char* suffix, const std::string& content);

  /// Until the command has dealt with the files, if it asks for that.
  void wait_for_report(std::chrono::seconds patience) const;

 private:
  [[nodiscard]] std::string path_of(int number, const char* suffix) const;

  const std::string directory_;
  const pid_t process_ = ::getpid();
  /// The latest file of each kind.
  std::string recording_;
  std::string snapshot_;
  std::string memory_;
  std::string pulse_;
};

}  // namespace inject
