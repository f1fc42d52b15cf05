// What a process and its GPUs did during a stretch of time, as plain data. An empty optional or string means
// "not known".

#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/snapshot.hpp>

GPUGUARD_DETAIL_BEGIN_INTERFACE

/// All times of a recording count from one origin.
struct time_span {
  std::chrono::nanoseconds start{0};
  std::chrono::nanoseconds end{0};

  [[nodiscard]] constexpr std::chrono::nanoseconds length() const noexcept { return end - start; }
};

/// A place in `recording::texts`.
enum class text_id : std::uint32_t { none = 0 };

enum class work_kind : std::uint8_t { kernel, upload, download, device_copy, fill };

/// A kernel, copy or fill, as the GPU ran it.
struct gpu_work {
  time_span time;
  std::uint64_t bytes = 0;
  text_id name = text_id::none;
  /// The `host_call::id` of the call that launched it. The work of a graph shares one.
  std::uint32_t call = 0;
  std::uint32_t gpu = 0;
  std::uint32_t stream = 0;
  work_kind kind = work_kind::kernel;
  /// The host's side of the copy is pageable memory.
  bool pageable = false;
  /// For the work of a graph, the ranges around it in the capture: a name on each line, the outermost first.
  text_id captured_in = text_id::none;
};

/// A call into CUDA, or something that the driver did within one, such as compiling.
struct host_call {
  time_span time;
  text_id name = text_id::none;
  /// 0 if it has none.
  std::uint32_t id = 0;
  std::uint32_t thread = 0;
  /// The program's own code that made the call.
  text_id source = text_id::none;
};

/// A scope, an NVTX range or a profiler's annotation.
struct host_range {
  time_span time;
  text_id name = text_id::none;
  std::uint32_t thread = 0;
};

/// Totals that only grow.
struct cpu_sample {
  std::chrono::nanoseconds at{0};
  /// How long the threads that call CUDA have been ready to run, with no core for them.
  std::chrono::nanoseconds waited_for_core{0};
  /// How long the control group's quota has held its threads back.
  std::chrono::nanoseconds over_quota{0};
};

/// It picks the words of a fix.
enum class framework { cuda, pytorch, jax, cupy };

/// What a run's speed depends on, besides its GPUs.
struct recorded_software {
  /// Such as "580.65.06".
  std::string driver;
  /// The newest that the driver supports: 12080 is 12.8.
  std::optional<int> driver_cuda_version;
  /// As `cudnnGetVersion` gives it; 0 if the process has no cuDNN.
  std::optional<int> cudnn_version;
  std::optional<bool> benchmark_mode;
};

struct recording {
  std::string host;
  std::optional<int> rank;
  gpuguard::framework framework = gpuguard::framework::cuda;
  /// The first is empty.
  std::vector<std::string> texts{std::string()};
  /// These three are in any order.
  std::vector<gpu_work> work;
  std::vector<host_call> calls;
  std::vector<host_range> ranges;
  /// An ordinal is what `gpu_work::gpu` refers to. The samples count from the origin.
  std::vector<device_snapshot> gpus;
  std::vector<cpu_sample> cpu;
  /// An estimate of the host's time that recording added to each launch.
  std::chrono::nanoseconds cost_per_launch{0};
  /// Records that CUPTI could not deliver.
  std::uint64_t lost_records = 0;
  /// The oldest records, given up to keep the memory bounded.
  std::uint64_t dropped_records = 0;
  /// Why nothing was recorded, or why recording ended early.
  std::string problem;
  recorded_software software = {};

  /// Throws `std::out_of_range` for an id that this recording has no text for.
  [[nodiscard]] const std::string& text(text_id id) const { return texts.at(static_cast<std::size_t>(id)); }
};

GPUGUARD_DETAIL_END_INTERFACE
