#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "hangs/state_folder.hpp"
#include "pulse/saved_pulse.hpp"

namespace command {

/// Keeps the pulses' files and the Prometheus file, and takes the requests of `gpuguard status --explain`. A
/// thread of its own does that, as the folder may be on a shared disk that hangs.
class pulse_board {
 public:
  /// An empty `folder` is the default one, in which nothing is kept of a process that has ended.
  pulse_board(const std::string& folder, std::string metrics_path);

  void post(const pulse::saved_pulse& latest);
  /// The processes that a verdict has been asked of since the last call.
  [[nodiscard]] std::set<int> take_requests();
  /// `recording` is the JSON of that process's window.
  void answer(int process, std::string recording);
  /// Waits until all is written, for a few seconds at most.
  void flush();

 private:
  struct shared;
  std::shared_ptr<shared> shared_;
  std::optional<hangs::default_folder_hold> hold_;
};

}  // namespace command
