#pragma once

#include <algorithm>
#include <atomic>
#include <vector>

#include <gpuguard/detail/holds_any.hpp>
#include <gpuguard/detail/timing/report_request.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

class marker_writer;

struct timing_switches {
  static constexpr const char* shared_name = "timing switches";

  std::atomic<bool> enabled{switch_setting("GPUGUARD_TIMING").value_or(true)};
  std::atomic<unsigned> sample_every{count_setting("GPUGUARD_SAMPLE").value_or(1)};
  std::atomic<bool> tracing{trace_is_requested()};
  std::atomic<bool> has_traced{tracing.load()};
  std::atomic<marker_writer*> markers{nullptr};

 private:
  static bool trace_is_requested() {
    const auto requests = requested_reports();
    return holds_any(requests,
                     [](const report_request& request) { return request.format == timing_format::trace; });
  }
};

inline bool is_tracing() { return shared<timing_switches>().tracing.load(std::memory_order_relaxed); }

GPUGUARD_DETAIL_END_INTERNAL
