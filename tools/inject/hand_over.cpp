#include "inject/hand_over.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <cstdio>
#include <string_view>
#include <thread>

#include <gpuguard/detail/base/files.hpp>

#include "common/run_protocol.hpp"

namespace inject {
namespace {

using namespace gpuguard::detail;

/// Returns 0 or an errno value.
int make_empty_file(const std::string& path) {
  const file_descriptor made(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  return made ? 0 : errno;
}

}  // namespace

bool hand_over::is_wanted() const { return ::access(directory_.c_str(), W_OK) == 0; }

std::string hand_over::path_of(int number, const char* suffix) const {
  return common::path_in_run(directory_, process_, number, suffix);
}

bool hand_over::has(int number, const char* suffix) const {
  return ::access(path_of(number, suffix).c_str(), F_OK) == 0;
}

void hand_over::mark(int number, const char* suffix) const { make_empty_file(path_of(number, suffix)); }

void hand_over::remove(int number, const char* suffix) const { ::unlink(path_of(number, suffix).c_str()); }

bool hand_over::leave(int number, const char* suffix, const std::string& content) {
  const std::string path = path_of(number, suffix);
  // It is renamed into place, so that the command never reads half a file.
  const std::string draft = path + ".draft";
  int failure = make_empty_file(draft);
  if (failure == 0) failure = write_whole(draft, 0, content);
  if (failure == 0 && std::rename(draft.c_str(), path.c_str()) != 0) failure = errno;
  if (failure != 0) {
    ::unlink(draft.c_str());
    mark(failure, common::failure_suffix);
    return false;
  }
  if (std::string_view(suffix) == common::last_part_suffix) recording_ = path;
  if (std::string_view(suffix) == common::snapshot_suffix) snapshot_ = path;
  if (std::string_view(suffix) == common::memory_suffix) memory_ = path;
  if (std::string_view(suffix) == common::pulse_suffix) pulse_ = path;
  return true;
}

void hand_over::wait_for_report(std::chrono::seconds patience) const {
  const auto is_there = [](const std::string& path) { return ::access(path.c_str(), F_OK) == 0; };
  const auto is_asked_to = [this] {
    const file_descriptor directory = open_for_reading(directory_);
    return ::flock(directory.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  };
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while ((is_there(recording_) || is_there(snapshot_) || is_there(memory_) || is_there(pulse_)) &&
         is_asked_to() && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

}  // namespace inject
