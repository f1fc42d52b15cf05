#include "common/subprocess.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

namespace common {
namespace {

std::vector<char*> argument_vector(const std::vector<std::string>& command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  return words;
}

}  // namespace

void execute(const std::vector<std::string>& command) {
  ::execvp(command.front().c_str(), argument_vector(command).data());
}

piped_program::piped_program(const std::vector<std::string>& command) {
  std::array<int, 2> input{-1, -1};
  std::array<int, 2> output{-1, -1};
  if (::pipe2(input.data(), O_CLOEXEC) != 0 || ::pipe2(output.data(), O_CLOEXEC) != 0)
    throw std::system_error(errno, std::generic_category());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input[0], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO);
  const int failure = ::posix_spawnp(&id_, command.front().c_str(), &actions, nullptr,
                                     argument_vector(command).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  ::close(input[0]);
  ::close(output[1]);
  input_ = input[1];
  output_ = output[0];
  if (failure == 0) return;
  ::close(input_);
  ::close(output_);
  throw std::system_error(failure, std::generic_category());
}

piped_program::~piped_program() {
  ::close(input_);
  ::close(output_);
  ::waitpid(id_, nullptr, 0);
}

std::optional<std::string> piped_program::read_line() const {
  std::string line;
  for (char next = 0; ::read(output_, &next, 1) == 1; line += next) {
    if (next == '\n') return line;
  }
  return std::nullopt;
}

bool forked_process::send(int value) const {
  return ::send(socket, &value, sizeof value, MSG_NOSIGNAL) == sizeof value;
}

std::optional<int> forked_process::receive() const {
  int value = 0;
  return ::read(socket, &value, sizeof value) == sizeof value ? std::optional(value) : std::nullopt;
}

void forked_process::close() const { ::close(socket); }

forked_process fork_with_socket() {
  std::array<int, 2> ends{-1, -1};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return {-1, -1};
  for (int& end : ends) {
    // Where standard error is closed and an end has taken its number, messages would arrive as values.
    if (end > STDERR_FILENO) continue;
    const int low = std::exchange(end, ::fcntl(end, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    ::close(low);
  }
  const pid_t id = ::fork();
  const std::size_t own = id == 0 ? 0 : 1;
  ::close(ends[1 - own]);
  return {id, ends[own]};
}

}  // namespace common
