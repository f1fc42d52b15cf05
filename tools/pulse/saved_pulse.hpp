// What `gpuguard run` keeps of each process for `gpuguard status`.

#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "hangs/saved_state.hpp"
#include "pulse/part.hpp"

namespace pulse {

struct saved_warning {
  std::string check;
  std::string summary;
  std::string fix;
};

/// A mean step of the latest window, without what recording added.
struct saved_step {
  std::chrono::nanoseconds gpu{0};
  std::chrono::nanoseconds idle{0};
  std::chrono::nanoseconds communication{0};
  std::optional<int> sm_clock_mhz = {};
  /// The window's first warning that is not of the other ranks.
  std::string warning = {};
};

struct saved_pulse {
  hangs::process_identity process;
  hangs::wall_time began;
  hangs::wall_time written;
  bool has_ended = false;
  std::uint64_t steps = 0;
  /// 0 if it is not known.
  std::chrono::nanoseconds step{0};
  std::chrono::nanoseconds since_step{0};
  /// What it is doing now, as a key of the account, and where.
  std::string activity;
  std::string place;
  /// The account so far, in the order of `run_activity`.
  std::vector<std::chrono::nanoseconds> account;
  std::vector<gpu_reading> gpus;
  std::optional<saved_step> window;
  std::vector<saved_warning> warnings;
};

struct observed_pulse : saved_pulse {
  hangs::life life = hangs::life::running;
  /// Of its file.
  std::string path = {};

  [[nodiscard]] bool is_alive() const {
    return life == hangs::life::running || life == hangs::life::suspended;
  }
};

}  // namespace pulse
