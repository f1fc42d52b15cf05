#pragma once

#include <atomic>

#include <gpuguard/detail/process/process_state.hpp>
#include <gpuguard/detail/process/settings.hpp>
#include <gpuguard/timing/report_request.hpp>

namespace gpuguard { inline namespace v1 {
namespace detail {

struct timing_switches {
  static constexpr const char* shared_name = "timing switches";

  std::atomic<bool> enabled{switch_setting("GPUGUARD_TIMING").value_or(true)};
  std::atomic<unsigned> sample_every{count_setting("GPUGUARD_SAMPLE").value_or(1)};
  std::atomic<bool> tracing{trace_is_requested()};

 private:
  static bool trace_is_requested() {
    const auto requests = requested_reports().value_or(std::vector<report_request>{});
    return std::any_of(requests.begin(), requests.end(),
                       [](const report_request& request) { return request.format == timing_format::trace; });
  }
};

inline bool is_tracing() { return shared<timing_switches>().tracing.load(std::memory_order_relaxed); }

}  // namespace detail

/// While off, timers neither measure, count nor synchronize. Their NVTX ranges stay.
inline void set_timing_enabled(bool enabled) noexcept {
  detail::shared<detail::timing_switches>().enabled = enabled;
}

[[nodiscard]] inline bool timing_enabled() noexcept {
  return detail::shared<detail::timing_switches>().enabled.load(std::memory_order_relaxed);
}

/// Has each `async_timer` measure one pass in `passes`. 0 and 1 mean every pass.
inline void set_sample_every(unsigned passes) noexcept {
  detail::shared<detail::timing_switches>().sample_every = passes;
}

/// Keeps each pass from now on, for `timing_format::trace`.
inline void set_tracing(bool enabled) noexcept {
  detail::shared<detail::timing_switches>().tracing = enabled;
}

}}  // namespace gpuguard::v1
