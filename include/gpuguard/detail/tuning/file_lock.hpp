#pragma once

#include <sys/file.h>

#include <chrono>
#include <cstring>
#include <optional>
#include <string>

#include <gpuguard/detail/system/files.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Keeps other writers from a file that each of them replaces by renaming. The kernel frees it if the process
/// dies.
class file_lock {
 public:
  /// Makes the file, empty, if there is none.
  file_lock(const std::string& path, std::chrono::milliseconds patience) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (!try_lock(path) && failure_.empty()) {
      if (std::chrono::steady_clock::now() > deadline) failure_ = "another process is keeping it locked";
      constexpr unsigned pause_us = 2000;
      ::usleep(pause_us);
    }
  }
  file_lock(const file_lock&) = delete;
  file_lock& operator=(const file_lock&) = delete;
  /// Closing is not enough: a child forked meanwhile shares the lock.
  ~file_lock() {
    if (*file_) ::flock(file_->get(), LOCK_UN);
  }

  /// Empty if the lock is held.
  [[nodiscard]] const std::string& failure() const { return failure_; }

 private:
  bool try_lock(const std::string& path) {
    // NFS locks only what is open for writing.
    file_.emplace(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666));
    struct stat held {};
    if (!*file_ || ::fstat(file_->get(), &held) != 0) return retry_unless_lasting("");
    // Root could write to it all the same, against the wish of whoever made it read-only.
    if ((held.st_mode & 0222U) == 0) {
      failure_ = "it is read-only";
      return false;
    }
    if (::flock(file_->get(), LOCK_EX | LOCK_NB) != 0)
      return retry_unless_lasting("its file system gives no lock: ");
    // The writer before us may have renamed another file into its place.
    struct stat named {};
    if (::stat(path.c_str(), &named) == 0 && named.st_ino == held.st_ino) return true;
    ::flock(file_->get(), LOCK_UN);
    return false;
  }

  bool retry_unless_lasting(const char* context) {
    if (errno != EWOULDBLOCK && errno != EINTR && errno != ESTALE)
      failure_ = cat(context, std::strerror(errno));
    return false;
  }

  std::optional<file_descriptor> file_;
  std::string failure_;
};

GPUGUARD_DETAIL_END_INTERNAL
