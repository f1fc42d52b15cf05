// The keys and columns of a saved recording, which its writer and its reader share. docs/recordings.md
// describes them.

#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include <gpuguard/explain.hpp>

#include <gpuguard/detail/base/json_writer.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline constexpr const char* recording_format_key = "gpuguard_recording";
inline constexpr int recording_format = 1;

inline constexpr std::array<const char*, 4> framework_names{"cuda", "pytorch", "jax", "cupy"};

inline const char* framework_name(framework which) {
  return framework_names.at(static_cast<std::size_t>(which));
}

template <class Record, class... Kinds>
inline constexpr bool is_one_of = (std::is_same_v<std::remove_const_t<Record>, Kinds> || ...);

/// These are saved as objects. `visit(key, field)` is called for each key but the tables.
template <class Record, class Visit>
void visit_recording_keys(Record& record, Visit visit) {
  if constexpr (is_one_of<Record, recording>) {
    visit("host", record.host);
    visit("rank", record.rank);
    visit("framework", record.framework);
    visit("cost_per_launch_ns", record.cost_per_launch);
    visit("lost_records", record.lost_records);
    visit("dropped_records", record.dropped_records);
    visit("problem", record.problem);
    visit("software", record.software);
    visit("gpus", record.gpus);
    visit("cpu", record.cpu);
    visit("texts", record.texts);
  } else if constexpr (is_one_of<Record, recorded_software>) {
    visit("driver", record.driver);
    visit("driver_cuda_version", record.driver_cuda_version);
    visit("cudnn_version", record.cudnn_version);
    visit("benchmark_mode", record.benchmark_mode);
  } else {
    visit("ordinal", record.ordinal);
    visit("name", record.name);
    visit("capability", record.capability);
    visit("max_sm_clock_mhz", record.max_sm_clock_mhz);
    visit("default_sm_clock_mhz", record.default_sm_clock_mhz);
    visit("slowdown_temperature_c", record.slowdown_temperature_c);
    visit("power_limit_w", record.power_limit_w);
    visit("default_power_limit_w", record.default_power_limit_w);
    visit("samples", record.samples);
  }
}

/// The tables are long, so the reader takes them a row at a time.
template <class Recording, class Visit>
void visit_recording_tables(Recording& run, Visit visit) {
  visit("work", run.work);
  visit("calls", run.calls);
  visit("ranges", run.ranges);
}

/// A last column that is left out where it is zero.
template <class Value>
struct optional_column {
  Value& value;
};
template <class Value>
optional_column(Value&) -> optional_column<Value>;

/// These are saved as arrays. `visit` gets all the columns at once. A `time_span` takes two: its start and
/// its length.
template <class Row, class Visit>
void visit_recording_columns(Row& row, Visit visit) {
  if constexpr (is_one_of<Row, gpu_work>) {
    visit(row.time, row.name, row.call, row.gpu, row.stream, row.kind, row.bytes, row.pageable,
          optional_column{row.captured_in});
  } else if constexpr (is_one_of<Row, host_call>) {
    visit(row.time, row.name, row.id, row.thread, row.source);
  } else if constexpr (is_one_of<Row, host_range>) {
    visit(row.time, row.name, row.thread);
  } else if constexpr (is_one_of<Row, cpu_sample>) {
    visit(row.at, row.waited_for_core, row.over_quota);
  } else {
    visit(row.at, row.clock_event_reasons, row.temperature_c, row.sm_clock_mhz, row.utilization_percent);
  }
}

class recording_writer {
 public:
  std::string document(const recording& run) {
    json_.begin_object();
    json_.key(recording_format_key).value(recording_format);
    write_keys(run);
    visit_recording_tables(run, [this](const char* key, const auto& rows) {
      json_.key(key);
      this->write(rows);
    });
    json_.end_object();
    return json_.finish();
  }

 private:
  template <class Record>
  void write_keys(const Record& record) {
    visit_recording_keys(record, [this](const char* key, const auto& field) {
      json_.key(key);
      this->write(field);
    });
  }

  template <class Value>
  void write(const Value& value) {
    if constexpr (is_one_of<Value, recorded_software, device_snapshot>) {
      json_.begin_object();
      write_keys(value);
      json_.end_object();
    } else if constexpr (is_one_of<Value, gpu_work, host_call, host_range, cpu_sample, device_sample>) {
      json_.begin_array();
      visit_recording_columns(value, [this](const auto&... columns) { (this->write(columns), ...); });
      json_.end_array();
    } else if constexpr (is_one_of<Value, std::chrono::nanoseconds, std::chrono::milliseconds>) {
      json_.value(value.count());
    } else if constexpr (std::is_enum_v<Value> || std::is_integral_v<Value>) {
      json_.value(static_cast<std::int64_t>(value));
    } else {
      json_.value(value);
    }
  }

  template <class Item>
  void write(const std::vector<Item>& items) {
    json_.begin_array();
    for (const Item& item : items) write(item);
    json_.end_array();
  }

  template <class Value>
  void write(optional_column<Value> column) {
    if (column.value != Value()) write(column.value);
  }

  void write(time_span time) {
    write(time.start);
    write(time.length());
  }

  void write(framework which) { json_.value(framework_name(which)); }

  void write(const std::optional<compute_capability>& capability) {
    json_.value(capability ? std::optional(to_string(*capability)) : std::nullopt);
  }

  json_writer json_{2};
};

GPUGUARD_DETAIL_END_INTERNAL
