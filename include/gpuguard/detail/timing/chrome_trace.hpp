// The trace format of Chrome and Perfetto, and the timers' trace in it.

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

/// Writes the Trace Event format, which Perfetto and chrome://tracing open.
class trace_event_writer {
 public:
  struct track {
    std::size_t process;
    std::size_t thread;
  };

  /// The document begins with this key.
  trace_event_writer(const char* key, std::uint64_t value) {
    json_.begin_object();
    json_.key(key).value(value);
    json_.key("traceEvents").begin_array();
  }

  void name_process(std::size_t process, std::string_view name) {
    begin("process_name", "M", {process, 0});
    end("name", name);
  }

  void name_thread(track where, std::string_view name) {
    begin("thread_name", "M", where);
    end("name", name);
  }

  void slice(track where, const char* category, std::string_view name, std::chrono::nanoseconds start,
             std::chrono::nanoseconds length, const char* argument = nullptr, std::string_view value = {}) {
    begin(name, "X", where);
    json_.key("cat").value(category);
    write_time("ts", start);
    write_time("dur", length);
    end(value.empty() ? nullptr : argument, value);
  }

  void counter(std::size_t process, const char* name, const char* unit, std::chrono::nanoseconds at,
               int value) {
    begin(name, "C", {process, 0});
    write_time("ts", at);
    json_.key("args").begin_object();
    json_.key(unit).value(value);
    json_.end_object();
    json_.end_object();
  }

  void arrow(const char* name, track from, std::chrono::nanoseconds start, track to,
             std::chrono::nanoseconds end) {
    ++arrows_;
    arrow_end(name, "s", from, start);
    arrow_end(name, "f", to, end);
  }

  std::string finish() {
    json_.end_array();
    json_.end_object();
    return json_.finish();
  }

 private:
  void begin(std::string_view name, const char* phase, track where) {
    json_.begin_object();
    json_.key("name").value(name);
    json_.key("ph").value(phase);
    json_.key("pid").value(where.process);
    json_.key("tid").value(where.thread);
  }

  void end(const char* argument, std::string_view value) {
    if (argument != nullptr) {
      json_.key("args").begin_object();
      json_.key(argument).value(value);
      json_.end_object();
    }
    json_.end_object();
  }

  void write_time(const char* key, std::chrono::nanoseconds time) {
    json_.key(key).value(std::chrono::duration<double, std::micro>(time).count());
  }

  void arrow_end(const char* name, const char* phase, track where, std::chrono::nanoseconds at) {
    begin(name, phase, where);
    json_.key("cat").value(name);
    json_.key("id").value(arrows_);
    json_.key("bp").value("e");
    write_time("ts", at);
    json_.end_object();
  }

  json_writer json_{2};
  std::size_t arrows_ = 0;
};

/// The timers' trace has a process for the host and for each GPU. Each process has a track for each thread or
/// stream, and a graph for each sensor.
class timer_trace {
 public:
  explicit timer_trace(std::uint64_t dropped_spans) : events_("dropped_spans", dropped_spans) {}

  __attribute__((cold)) std::string write(trace recorded, const std::vector<sensor_reading>& readings = {}) {
    auto& spans = recorded.spans;
    const auto order = [](const trace_span& span) {
      return stdx::sort_key{span.device, static_cast<std::int64_t>(span.track), span.start.count(),
                            -span.length.count()};
    };
    const auto before = [&](std::size_t a, std::size_t b) { return order(spans[a]) < order(spans[b]); };
    for (const trace_span& span : spans) origin_ = std::min(origin_, span.start);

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
    return events_.finish();
  }

 private:
  static constexpr std::chrono::nanoseconds event_resolution{500};

  void begin_process(int device) {
    const int number = device + 2;
    process_ = static_cast<std::size_t>(number);
    if (holds(named_devices_, device)) return;
    named_devices_.push_back(device);
    events_.name_process(process_, device == no_device ? "host" : cat("GPU ", device));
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
      events_.name_thread({process_, next_thread_++},
                          row == 0 ? track_name_ : track_name_ + " (overlapping)");
    }
    events_.slice({process_, first_thread_ + row}, to_string(span.site->kind), span.site->name,
                  span.start - origin_, span.length);
  }

  /// It starts with the reading that was in force when the first span began.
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
    if (value) events_.counter(process_, name, unit, std::max(at, origin_) - origin_, *value);
  }

  std::vector<int> named_devices_;
  trace_event_writer events_;
  std::chrono::nanoseconds origin_ = std::chrono::nanoseconds::max();
  std::size_t process_ = 0;
  // These stay clear of the process ids: Perfetto takes an equal pair for a main thread.
  std::size_t next_thread_ = 1000;
  std::size_t first_thread_ = 0;
  std::string track_name_;
  nesting_rows rows_;
};

GPUGUARD_DETAIL_END_INTERNAL
