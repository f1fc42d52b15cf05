#pragma once

#include <array>
#include <chrono>
#include <list>
#include <optional>
#include <unordered_map>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/base/card_memory.hpp>
#include <gpuguard/detail/checks/gpu_probe.hpp>
#include <gpuguard/detail/record/call_stacks.hpp>
#include <gpuguard/detail/record/cupti_link.hpp>

#include "pulse/known_kernels.hpp"
#include "pulse/part.hpp"

namespace pulse {

/// The pulse within the job. It counts the launches of each kernel, and samples the stack of the thread that
/// runs the loop. It judges nothing.
class sampler final : public gpuguard::detail::cupti_listener {
 public:
  /// Call it on the thread that starts CUDA. Without CUPTI it has only Python's stacks.
  sampler();

  /// These three are for one thread of ours. Call the first once a `tick_length`.
  void sample();
  void read_gpus();
  /// Its process is yet to be filled in.
  [[nodiscard]] part take_part();

 private:
  struct watched_gpu {
    watched_gpu(const gpuguard::detail::nvml_session& session, int ordinal)
        : device(gpuguard::detail::probe_cuda_device(ordinal)), sensors(session, device) {}

    gpuguard::device_snapshot device;
    gpuguard::detail::gpu_sensors sensors;
    gpuguard::detail::card_memory memory;
  };

  struct counted_kernel {
    gpuguard::text_id name = gpuguard::text_id::none;
    std::uint32_t launches = 0;
  };

  void on_callback(int domain, std::uint32_t id, const void* data) override;
  void on_displaced() override;
  std::uint32_t count_launches();
  [[nodiscard]] gpuguard::stack_id stack_of(const gpuguard::detail::calling_thread* thread);
  void choose_leader();

  const std::chrono::nanoseconds began_;
  gpuguard::detail::record_log log_{0};
  gpuguard::detail::call_stacks threads_{log_, gpuguard::detail::stacks_of::pulse};
  const gpuguard::detail::python_runtime& runtime_ = gpuguard::detail::python_facts::own().runtime;
  /// By the number of the driver's function.
  std::array<gpuguard::detail::call_kind, gpuguard::detail::cupti::most_functions> kinds_{};
  std::array<bool, gpuguard::detail::cupti::most_functions> launches_graph_{};
  known_kernel& graphs_ = kernel_named(any_graph);

  gpuguard::detail::python_stacks python_;
  const std::byte* main_thread_ = nullptr;
  /// Null stands for the main thread, until that has called CUDA.
  const gpuguard::detail::calling_thread* leader_ = nullptr;
  std::uint64_t nodes_made_ = 0;
  std::unordered_map<const known_kernel*, counted_kernel> counted_;
  std::optional<gpuguard::detail::nvml_session> nvml_;
  std::list<watched_gpu> gpus_;
  part part_;
};

}  // namespace pulse
