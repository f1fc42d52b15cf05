#pragma once

#include <chrono>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/record/tables.hpp>

#include "io/trace_stacks.hpp"

namespace io {

/// What is needed of one event in a PyTorch profiler trace.
struct trace_event {
  std::string category;
  std::string name;
  std::optional<std::chrono::nanoseconds> start;
  std::optional<std::chrono::nanoseconds> length;
  std::uint32_t thread = 0;
  std::uint32_t process = 0;
  std::optional<std::uint32_t> device;
  std::optional<std::uint32_t> stream;
  std::uint32_t correlation = 0;
  std::uint64_t bytes = 0;
  /// The number of the autograd node that an operator makes, or that is being run.
  std::optional<std::uint32_t> sequence;
  /// A kernel's blocks and threads are the products of three numbers each.
  double blocks = 0;
  double threads = 0;
  double shared_bytes = 0;
  double registers = 0;
  /// An operator's inputs, if shapes were recorded.
  std::vector<std::string> input_types;
  std::vector<std::vector<std::int64_t>> input_sizes;
  std::vector<std::string> input_values;
  /// The allocator's totals after an allocation, if memory was profiled.
  bool is_on_gpu = false;
  std::uint64_t allocated = 0;
  std::uint64_t reserved = 0;
};

/// Makes a recording of a trace's events.
class trace_builder {
 public:
  void add(const trace_event& event);
  [[nodiscard]] std::size_t size() const {
    return run_.work.size() + run_.calls.size() + run_.ranges.size() + functions_.size();
  }
  /// `header` has the trace's other keys.
  gpuguard::recording finish(const nlohmann::json& header);

 private:
  void add_work(const trace_event& event, gpuguard::time_span time, gpuguard::work_kind kind);
  void add_allocation(const trace_event& event);

  gpuguard::recording run_;
  gpuguard::detail::recording_tables texts_{run_};
  std::vector<traced_function> functions_;
  std::uint64_t host_events_ = 0;
};

}  // namespace io
