// The timers' trace, in the format of Chrome and Perfetto.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <string>
#include <vector>

#include <gpuguard/detail/base/json_writer.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/timing/merged_tree.hpp>
#include <gpuguard/detail/timing/trace_log.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

/// Viewers need the spans of a row to nest, and Perfetto drops one that does not. Those that cannot, as when
/// two threads time one stream or a kernel starts before the last has ended, get further rows.
class nesting_rows {
 public:
  /// Spans must come by start, the longer first. Returns the row, having trimmed overlaps up to `rounding`.
  __attribute__((cold)) std::size_t place(std::chrono::nanoseconds& start, std::chrono::nanoseconds& length,
                                          std::chrono::nanoseconds rounding = {}) {
    for (std::size_t row = 0;; ++row) {
      if (row == rows_.size()) rows_.push_back({start, {}});
      auto& [last_start, ends] = rows_[row];
      std::size_t open = ends.size();
      // Where trimming has put off the start of its parent, it must follow.
      std::chrono::nanoseconds from = std::max(start, last_start);
      std::chrono::nanoseconds end = start + length;
      for (; open > 0 && ends[open - 1] <= start + rounding; --open) from = std::max(from, ends[open - 1]);
      if (open > 0 && end > ends[open - 1] + rounding) continue;
      end = std::max(from, open == 0 ? end : std::min(end, ends[open - 1]));
      while (ends.size() > open) ends.pop_back();
      ends.push_back(end);
      start = last_start = from;
      length = end - from;
      return row;
    }
  }

 private:
  struct row_state {
    std::chrono::nanoseconds last_start;
    std::vector<std::chrono::nanoseconds> open_ends;
  };

  std::vector<row_state> rows_;
};

/// The Trace Event format that Perfetto and chrome://tracing open: a process for the host and for each GPU,
/// and in it a track for each thread or stream, and a graph for each sensor.
class chrome_trace_writer {
 public:
  __attribute__((cold)) std::string write(trace recorded, const std::vector<sensor_reading>& readings = {}) {
    auto& spans = recorded.spans;
    const auto order = [](const trace_span& span) {
      return stdx::sort_key{span.device, static_cast<std::int64_t>(span.track), span.start.count(),
                            -span.length.count()};
    };
    const auto before = [&](std::size_t a, std::size_t b) { return order(spans[a]) < order(spans[b]); };
    for (const trace_span& span : spans) origin_ = std::min(origin_, span.start);

    json_.begin_object();
    json_.key("dropped_spans").value(recorded.dropped);
    json_.key("traceEvents").begin_array();
    const trace_span* previous = nullptr;
    for (const std::size_t position : stdx::sorted_positions(spans.size(), before)) {
      trace_span& span = spans[position];
      const bool new_device = previous == nullptr || previous->device != span.device;
      if (new_device) begin_process(span.device);
      if (new_device || previous->track != span.track) {
        begin_track(span, span.device == no_device ? recorded.thread_names : recorded.stream_names);
      }
      write_span(span);
      previous = &span;
    }
    write_readings(readings);
    json_.end_array();
    json_.end_object();
    return json_.finish();
  }

 private:
  using microseconds = std::chrono::duration<double, std::micro>;

  static constexpr std::chrono::nanoseconds event_resolution{500};

  void begin_event(std::string_view name, const char* phase, std::size_t thread) {
    json_.begin_object();
    json_.key("name").value(name);
    json_.key("ph").value(phase);
    json_.key("pid").value(process_);
    json_.key("tid").value(thread);
  }

  void write_name(const char* of, std::size_t thread, const std::string& name) {
    begin_event(of, "M", thread);
    json_.key("args").begin_object();
    json_.key("name").value(name);
    json_.end_object();
    json_.end_object();
  }

  void begin_process(int device) {
    process_ = device + 2;
    if (holds(named_devices_, device)) return;
    named_devices_.push_back(device);
    write_name("process_name", 0, device == no_device ? "host" : cat("GPU ", device));
  }

  void begin_track(const trace_span& span, const std::map<std::uint64_t, std::string>& names) {
    const auto named = names.find(span.track);
    track_name_ = named != names.end() ? named->second
                                       : cat(span.device == no_device ? "thread " : "stream ", span.track);
    rows_ = {};
    first_thread_ = next_thread_;
  }

  void write_span(trace_span& span) {
    const std::size_t row = rows_.place(span.start, span.length, event_resolution);
    if (first_thread_ + row == next_thread_) {
      write_name("thread_name", next_thread_++, row == 0 ? track_name_ : track_name_ + " (overlapping)");
    }
    begin_event(span.site->name, "X", first_thread_ + row);
    json_.key("cat").value(to_string(span.site->kind));
    json_.key("ts").value(microseconds(span.start - origin_).count());
    json_.key("dur").value(microseconds(span.length).count());
    json_.end_object();
  }

  /// From the one that was in force when the first span began.
  __attribute__((cold)) void write_readings(const std::vector<sensor_reading>& readings) {
    if (origin_ == std::chrono::nanoseconds::max() && !readings.empty()) origin_ = readings.front().at;
    for (const sensor_reading& reading : readings) {
      if (reading.at + reading.covers < origin_) continue;
      begin_process(reading.device);
      write_counter("SM clock", "MHz", reading.at, reading.sm_clock_mhz);
      write_counter("temperature", "C", reading.at, reading.temperature_c);
      write_counter("throttled", "now", reading.at, reading.throttled ? 1 : 0);
    }
  }

  void write_counter(const char* name, const char* unit, std::chrono::nanoseconds at,
                     std::optional<int> value) {
    if (!value) return;
    begin_event(name, "C", 0);
    json_.key("ts").value(microseconds(std::max(at, origin_) - origin_).count());
    json_.key("args").begin_object();
    json_.key(unit).value(*value);
    json_.end_object();
    json_.end_object();
  }

  std::vector<int> named_devices_;
  json_writer json_{2};
  std::chrono::nanoseconds origin_ = std::chrono::nanoseconds::max();
  int process_ = 0;
  // Clear of the process ids: Perfetto takes an equal pair for a main thread.
  std::size_t next_thread_ = 1000;
  std::size_t first_thread_ = 0;
  std::string track_name_;
  nesting_rows rows_;
};

GPUGUARD_DETAIL_END_INTERNAL
