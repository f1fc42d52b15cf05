#pragma once

#include <chrono>
#include <string>
#include <vector>

#include <gpuguard/explain.hpp>

#include "hangs/saved_state.hpp"

namespace hangs {

/// Where states go without --state. It is private to the user, on this host.
std::string default_state_folder();

/// Makes it if need be, and returns its absolute path. With an empty `path` it is the default one, from which
/// old states are cleared. Throws `input_error`.
std::string prepare_state_folder(const std::string& path);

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
  /// One for each file that could not be read.
  std::vector<gpuguard::finding> problems;
};

/// Throws `input_error` if the folder cannot be listed.
folder_contents read_state_folder(const std::string& path);

/// Turns the threads' offsets into lines of C++, which may take a while.
void name_sources(std::vector<observed_state>& states);

}  // namespace hangs
