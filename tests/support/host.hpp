#pragma once

#include <doctest/doctest.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

// Files, variables and processes for tests.

namespace support {

/// Removed, with its contents, at the end of its scope.
class scratch_directory {
 public:
  scratch_directory();
  explicit scratch_directory(const std::string& parent);
  scratch_directory(const scratch_directory&) = delete;
  scratch_directory& operator=(const scratch_directory&) = delete;
  ~scratch_directory();

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  /// Makes the directories on the way, too. Returns the file's path.
  std::string write(const std::string& name, const std::string& content);

 private:
  std::string path_;
};

/// Sets a variable, or with null unsets it, until the end of its scope.
class scoped_variable {
 public:
  scoped_variable(const char* name, const char* value);
  scoped_variable(const scoped_variable&) = delete;
  scoped_variable& operator=(const scoped_variable&) = delete;
  ~scoped_variable();

 private:
  const char* name_;
  std::optional<std::string> before_;
};

/// Ends the process with the status that CTest shows as skipped.
[[noreturn]] void skip_suite(const std::string& reason);

std::string read_file(const std::string& path);

struct outcome {
  /// 128 plus the signal, if one ended it.
  int status = 0;
  std::string out;
  std::string err;
};

/// Leading NAME=VALUE words set variables, as in a shell. A program that hangs is killed.
outcome run(const std::vector<std::string>& words, std::chrono::seconds patience = std::chrono::minutes(2));

/// The same, and then waits for whatever the program has left behind to close its standard error.
outcome run_until_quiet(const std::vector<std::string>& words);

/// Runs `work` in a forked child, which leaves through exit() with the value returned.
outcome run_in_child(const std::function<int()>& work);

/// What `work` prints to standard error.
std::string capture_stderr(const std::function<void()>& work);

std::size_t resident_bytes();
std::size_t thread_count();
std::size_t occurrences(const std::string& text, const std::string& part);

/// `CHECK(text == mentions("word"))` prints the whole text when it fails.
struct mentions {
  explicit mentions(std::string wanted) : part(std::move(wanted)) {}
  std::string part;

  friend bool operator==(const std::string& text, const mentions& wanted) {
    return text.find(wanted.part) != std::string::npos;
  }
  friend bool operator!=(const std::string& text, const mentions& wanted) { return !(text == wanted); }
  friend std::ostream& operator<<(std::ostream& out, const mentions& wanted) {
    return out << "..." << wanted.part << "...";
  }
};

/// The `Error` that `work` throws. The test fails if it throws none.
template <class Error, class Work>
Error thrown_by(Work&& work) {
  try {
    work();
  } catch (const Error& thrown) {
    return thrown;
  }
  throw std::logic_error("nothing was thrown");
}

}  // namespace support
