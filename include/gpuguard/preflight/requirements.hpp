#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <gpuguard/host/load/load_test.hpp>
#include <gpuguard/host/snapshot.hpp>
#include <gpuguard/preflight/finding.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

enum class usage {
  automatic,  ///< judge it if the process turns out to use it
  required,
  unused,
};

/// An application's own check. Its findings join the report under `id`, and obey the operator's switches.
/// If `judge` throws, the check fails with the exception's text.
struct custom_check {
  std::string id;
  std::function<finding(const snapshot&)> judge;
};

struct requirements {
  static constexpr usage automatic = usage::automatic;
  static constexpr usage required = usage::required;
  static constexpr usage unused = usage::unused;

  usage cudnn = usage::automatic;
  usage benchmark_mode = usage::automatic;
  /// Whether tensor shapes stay the same from step to step, which is when benchmark mode pays.
  bool fixed_shapes = true;
  /// Accept a long JIT compile with a warning.
  bool allow_jit = false;
  /// Warnings and unknowns fail too.
  bool strict = false;
  /// Files to leave out of `arch` and `build`: a part of the path, or a pattern with `*` for the file name.
  std::vector<std::string> ignore_modules = {};
  /// CUDA ordinals to judge. Empty: the current device.
  std::vector<int> devices = {};
  bool all_devices = false;
  int min_gpus = 0;
  /// On each judged device.
  std::uint64_t min_free_memory_bytes = 0;
  /// False leaves CUDA unstarted, for a program that forks its workers afterwards.
  bool start_cuda = true;
  std::vector<custom_check> custom_checks = {};
  load_test load = {};
  /// Set by `with_libtorch`, in <gpuguard/torch.hpp>.
  libtorch_state (*read_libtorch)() = nullptr;
  /// How long one call into the driver or NVML may take before `driver` fails. Zero: for ever.
  /// GPUGUARD_TIMEOUT outranks it.
  std::chrono::milliseconds probe_timeout = std::chrono::seconds(55);

  /// Requires cuDNN and benchmark mode.
  [[nodiscard]] static requirements cudnn_training() {
    requirements both;
    both.cudnn = usage::required;
    both.benchmark_mode = usage::required;
    return both;
  }
};

GPUGUARD_DETAIL_END_INTERFACE
