// Reading and writing files.

#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/base/text.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

class file_descriptor {
 public:
  explicit file_descriptor(int number) : number_(number) {}
  file_descriptor(const file_descriptor&) = delete;
  file_descriptor& operator=(const file_descriptor&) = delete;
  ~file_descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  explicit operator bool() const { return number_ >= 0; }
  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

/// Non-blocking, so that a named pipe without a writer cannot hang us.
inline file_descriptor open_for_reading(const std::string& path) {
  return file_descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

/// Returns 0 or an errno value: EFBIG once `content` has passed `most_bytes`.
inline int read_whole(const std::string& path, std::size_t most_bytes, std::string& content) {
  const file_descriptor file = open_for_reading(path);
  if (!file) return errno;
  std::array<char, 4096> block{};
  while (content.size() <= most_bytes) {
    const ssize_t got = ::read(file.get(), block.data(), block.size());
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return got == 0 ? 0 : errno;
    content.append(block.data(), static_cast<std::size_t>(got));
  }
  return EFBIG;
}

/// The first 16 MiB of a system file; empty if it cannot be read.
inline std::string read_system_file(const std::string& path) {
  std::string content;
  read_whole(path, std::size_t{16} << 20U, content);
  return content;
}

/// The value in a one-line system file.
inline std::string read_system_value(const std::string& path) {
  return std::string(trim(read_system_file(path)));
}

/// One of the kernel's facts about a PCI device. `root` stands for "/".
inline std::string read_pci_value(std::string_view bus_id, const char* name, const std::string& root = "") {
  return read_system_value(cat(root, "/sys/bus/pci/devices/", lower_case(bus_id), "/", name));
}

/// `path` with its links resolved, or as it is if that fails.
inline std::string real_path(const std::string& path) {
  std::array<char, 4096> resolved{};
  return ::realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : path;
}

/// A write past `ulimit -f` would raise SIGXFSZ, which ends the process.
inline bool is_over_size_limit(int file, std::size_t more_bytes) {
  rlimit limit{};
  struct stat facts {};
  return ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && ::fstat(file, &facts) == 0 && S_ISREG(facts.st_mode) &&
         static_cast<rlim_t>(facts.st_size) + more_bytes > limit.rlim_cur;
}

/// Returns 0 or an errno value.
inline int write_whole(const std::string& path, int flags, std::string_view content,
                       std::optional<mode_t> mode = {}) {
  const int file = ::open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666);
  if (file < 0) return errno;
  if (mode) ::fchmod(file, *mode);
  int failure = is_over_size_limit(file, content.size()) ? EFBIG : 0;
  while (!content.empty() && failure == 0) {
    const ssize_t written = ::write(file, content.data(), content.size());
    if (written >= 0) {
      content.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno != EINTR) {
      failure = errno;
    }
  }
  // Without the sync, a power cut could leave a renamed draft empty.
  if (failure == 0 && (flags & O_CREAT) != 0 && ::fdatasync(file) != 0 && errno != EINVAL) failure = errno;
  return ::close(file) != 0 && failure == 0 ? errno : failure;
}

/// A device, a pipe, or a name for an open descriptor: replacing what /dev/stdout points at would destroy the
/// log that it is redirected to.
inline bool is_written_in_place(const std::string& path) {
  struct stat existing {};
  if (::stat(path.c_str(), &existing) != 0) return false;
  const std::string directory = real_path(directory_of(path));
  return !S_ISREG(existing.st_mode) || starts_with(path, "/dev/std") ||
         (starts_with(directory, "/proc/") && ends_with(directory, "/fd"));
}

/// Replaces a file in one step, so that a failure leaves the old one whole. Returns 0 or an errno value.
__attribute__((cold)) inline int replace_file(const std::string& path, std::string_view content) {
  if (is_written_in_place(path)) return write_whole(path, O_APPEND, content);

  const std::string target = real_path(path);
  std::optional<mode_t> mode;
  if (struct stat existing{}; ::stat(path.c_str(), &existing) == 0) mode = existing.st_mode & 0777U;
  for (unsigned attempt = 0;; ++attempt) {
    const std::string draft = cat(directory_of(target), "/.gpuguard-", ::getpid(), "-", attempt);
    int failure = write_whole(draft, O_CREAT | O_EXCL, content, mode);
    if (failure == EEXIST) continue;
    if (failure == 0 && std::rename(draft.c_str(), target.c_str()) != 0) failure = errno;
    if (failure != 0) ::unlink(draft.c_str());
    return failure;
  }
}

inline std::string write_failure_text(const std::string& path, int code) {
  return cat("cannot write ", path, ": ", std::strerror(code), code == EFBIG ? " for `ulimit -f`" : "");
}

// Tells gpuguard's own files from the user's, which it must never replace.

/// Texts that all stand near the start of every file of one kind.
using file_marks = std::vector<std::string_view>;

inline file_marks recording_marks() { return {"\"gpuguard_recording\":", "\"host\":"}; }

/// Whether saving to `path` would destroy something else than a file with these marks.
inline bool holds_other_data(const std::string& path, const file_marks& marks) {
  struct stat file {};
  if (::stat(path.c_str(), &file) != 0 || file.st_size == 0 || is_written_in_place(path)) return false;
  std::string start;
  read_whole(path, 1024, start);
  return stdx::any_of(marks, [&start](std::string_view mark) { return !contains(start, mark); });
}

/// `path` if it is not taken; otherwise the first that is not of "model.gpuguard.pt", "model.gpuguard-2.pt"
/// and so on.
template <class IsTaken>
std::string first_free_name(const std::string& path, IsTaken is_taken) {
  const std::size_t name = path.size() - file_name(path).size();
  const std::size_t dot = path.rfind('.');
  const std::size_t stem = dot != std::string::npos && dot > name ? dot : path.size();
  std::string free = path;
  for (int tries = 1; is_taken(free); ++tries)
    free = cat(path.substr(0, stem), ".gpuguard", tries > 1 ? cat("-", tries) : "", path.substr(stem));
  return free;
}

inline std::string spared_file_text(const std::string& wanted, const std::string& taken) {
  return cat(wanted, " holds something else and stays as it is; gpuguard's file is ", taken);
}

GPUGUARD_DETAIL_END_INTERNAL
