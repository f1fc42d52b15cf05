#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/base/files.hpp>

#include "hangs/saved_state.hpp"
#include "pulse/saved_pulse.hpp"

namespace hangs {

/// Where states go without --state. It is private to the user, on this host.
std::string default_state_folder();

/// Makes it if need be, and returns its absolute path. With an empty `path` it is the default one, from which
/// old states are cleared. Throws `input_error`.
std::string prepare_state_folder(const std::string& path);

/// Makes the default folder, and keeps it while any run has one of these. The last takes it away, if it is
/// empty.
class default_folder_hold {
 public:
  /// Throws `input_error`.
  default_folder_hold();
  default_folder_hold(const default_folder_hold&) = delete;
  default_folder_hold& operator=(const default_folder_hold&) = delete;
  ~default_folder_hold();

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
  std::optional<gpuguard::detail::file_descriptor> folder_;
};

/// Keeps the memory of a process that has died for lack of it. An empty `folder` is the default one. Throws.
void save_failure(const std::string& folder, const gpuguard::recording& memory, int process);

/// The failures that are in the folder by now are those of earlier runs. It never throws.
void note_new_run(const std::string& folder) noexcept;

struct saved_failure {
  /// It holds a recording.
  std::string path;
  std::chrono::duration<double> age;
  bool is_of_earlier_run;
};

struct folder_contents {
  std::vector<observed_state> states;
  std::vector<saved_failure> failures;
  std::vector<pulse::observed_pulse> pulses;
  /// One for each file that could not be read.
  std::vector<gpuguard::finding> problems;
};

/// Throws `input_error` if the folder cannot be listed.
folder_contents read_state_folder(const std::string& path, bool with_pulses = false);

/// Turns the threads' offsets into lines of C++, which may take a while.
void name_sources(std::vector<observed_state>& states);

}  // namespace hangs
