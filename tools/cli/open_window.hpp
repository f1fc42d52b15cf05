#pragma once

#include <chrono>
#include <memory>
#include <string>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/record/record_log.hpp>

namespace command {

/// The recording of one process, as its parts come in.
class open_window {
 public:
  /// Throws `input_error`.
  void add_part(const std::string& path);

  /// It has its names, and can be explained. Throws `input_error`.
  [[nodiscard]] gpuguard::recording so_far();

  /// Whether the process may stop recording. Looking takes a while, so it says no unless a look is due.
  [[nodiscard]] bool has_seen_enough();

 private:
  gpuguard::detail::record_log log_;
  /// By the recording's own clock.
  std::chrono::nanoseconds reached_{0};
  std::chrono::nanoseconds looked_at_{0};
  std::chrono::steady_clock::time_point next_look_;
};

}  // namespace command
