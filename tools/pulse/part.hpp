// What a process tells `gpuguard run` of its pulse, twice a second. Both come from one build, so none of it
// is promised.

#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include <gpuguard/recording.hpp>

#include "hangs/saved_state.hpp"

namespace pulse {

inline constexpr std::chrono::milliseconds tick_length{20};

/// All launches of graphs count under this name.
inline constexpr const char* any_graph = "a graph";

/// The last is for an interpreter that is ending, and has no stacks any more.
enum class host_state : std::uint8_t { running, waiting, loading, compiling, exiting };

/// Where the host was, and what it has launched since the tick before.
struct tick {
  /// Since the process began.
  std::chrono::nanoseconds at{0};
  gpuguard::stack_id stack = gpuguard::stack_id::none;
  /// How many of the part's `launches` are this tick's.
  std::uint32_t kernels = 0;
  host_state state = host_state::running;
  /// Autograd has noted operators for a backward pass.
  bool made_graph = false;
  /// A window was open, which slows the host.
  bool is_recorded = false;
};

struct launch_count {
  gpuguard::text_id kernel = gpuguard::text_id::none;
  std::uint32_t count = 0;
};

/// A figure that NVML does not give is -1.
struct gpu_reading {
  int ordinal = 0;
  int utilization_percent = -1;
  int sm_clock_mhz = -1;
  int temperature_c = -1;
  /// What this process holds, and the card's size.
  std::int64_t held_bytes = -1;
  std::int64_t capacity_bytes = -1;
};

struct part {
  hangs::process_identity process;
  /// When the process began, on the steady clock.
  std::chrono::nanoseconds began{0};
  gpuguard::framework framework = gpuguard::framework::cuda;
  bool is_last = false;
  /// These two are the new ones alone.
  std::vector<std::string> texts;
  std::vector<gpuguard::stack_frame> frames;
  std::vector<tick> ticks;
  std::vector<launch_count> launches;
  std::vector<gpu_reading> gpus;
  /// The other processes on those GPUs.
  std::vector<std::string> neighbours;
};

std::string to_bytes(const part& whole);

/// Throws `input_error`.
part load_part(const std::string& path);

}  // namespace pulse
