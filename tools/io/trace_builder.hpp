#pragma once

#include <chrono>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include <gpuguard/explain.hpp>
#include <gpuguard/detail/record/record_log.hpp>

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
};

/// Makes a recording of a trace's events.
class trace_builder {
 public:
  void add(const trace_event& event);
  [[nodiscard]] std::size_t size() const {
    return run_.work.size() + run_.calls.size() + run_.ranges.size() + frames_.size();
  }
  /// `header` has the trace's other keys.
  gpuguard::recording finish(const nlohmann::json& header);

 private:
  void add_work(const trace_event& event, gpuguard::time_span time, gpuguard::work_kind kind);
  void name_sources();

  gpuguard::recording run_;
  gpuguard::detail::text_table texts_{run_.texts};
  /// Operators and the user's Python functions, which tell where a call came from.
  std::vector<gpuguard::host_range> frames_;
  std::uint64_t host_events_ = 0;
};

}  // namespace io
