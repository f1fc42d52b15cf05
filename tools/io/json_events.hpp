#pragma once

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "io/input_file.hpp"
#include "io/recording_reader.hpp"
#include "io/stored_recording.hpp"
#include "io/trace_builder.hpp"

namespace io {

/// Takes the JSON parser's events. The long lists of either kind of file go to their builders item by item,
/// and only the rest is kept as JSON.
class json_events {
 public:
  using json = nlohmann::json;

  explicit json_events(input_file& input) : input_(input) {}

  json header = json::object();
  trace_builder trace;
  stored_recording stored;
  bool is_trace = false;

  bool null() { return keep(nullptr); }
  bool boolean(bool value) { return keep(value); }
  bool binary(json::binary_t&) { return true; }
  bool number_unsigned(std::uint64_t value) {
    return number_integer(static_cast<std::int64_t>(std::min<std::uint64_t>(value, INT64_MAX)));
  }

  bool number_integer(std::int64_t value) {
    if (part_ == part::events) set_number(value, 0);
    if (part_ == part::table && depth_ == list_depth_ + 1 && row_.size() < longest_row) row_.push_back(value);
    return keep(value);
  }

  bool number_float(double value, const std::string& digits) {
    if (part_ != part::events || std::abs(value) > latest_microsecond) return keep(value);
    // A double has too few digits for the nanoseconds of a date.
    auto whole = static_cast<std::int64_t>(value);
    double fraction = value - static_cast<double>(whole);
    if (const std::size_t point = digits.find('.');
        value > 1e12 && point != std::string::npos && digits.find_first_of("eE") == std::string::npos) {
      std::from_chars(digits.data(), digits.data() + point, whole);
      fraction = std::strtod(digits.c_str() + point, nullptr);
    }
    set_number(whole, std::llround(1000 * fraction));
    return true;
  }

  bool string(std::string& value) {
    if (part_ != part::events) return keep(value);
    input_.note_value();
    if (field_ == field::category) event_.category = value;
    if (field_ == field::name) event_.name = value;
    if (depth_ == list_depth_ + 3 && (list_ == list::types || list_ == list::values)) {
      std::vector<std::string>& texts = list_ == list::types ? event_.input_types : event_.input_values;
      if (texts.size() < longest_row) texts.push_back(std::move(value));
      return true;
    }
    // Early traces have "25738" and "stream 7".
    if (std::int64_t number = 0;
        (field_ == field::thread || field_ == field::process) &&
        std::from_chars(value.data() + value.rfind(' ') + 1, value.data() + value.size(), number).ec ==
            std::errc()) {
      set_number(number, 0);
    }
    return true;
  }

  bool key(std::string& name) {
    input_.note_value();
    if (part_ == part::events) {
      if (depth_ == list_depth_ + 1) in_arguments_ = name == std::string_view("args");
      list_ = depth_ == list_depth_ + 2 && in_arguments_ ? argument_list(name) : list::other;
      field_ = depth_ == list_depth_ + 1
                   ? event_field(name)
                   : (depth_ == list_depth_ + 2 && in_arguments_ ? argument_field(name) : field::other);
    } else if (part_ == part::header) {
      if (depth_ == 1 && name == "gpuguard_trace")
        throw foreign_file("it is gpuguard's export for Perfetto: give the recording that it was made from");
      key_ = name;
    }
    return true;
  }

  bool start_object(std::size_t) {
    if (part_ == part::header) open_.push_back(depth_ == 0 ? &header : add(json::object()));
    return descend();
  }

  bool start_array(std::size_t) {
    if (part_ == part::header) {
      // A trace may also be a bare list of events.
      if (depth_ == 0 || (depth_ == 1 && key_ == "traceEvents")) part_ = part::events;
      if (depth_ == 1 && stored.is_table(key_)) part_ = part::table;
      if (part_ == part::header) open_.push_back(add(json::array()));
      is_trace = is_trace || (part_ == part::events && depth_ == 1);
      list_depth_ = depth_ + 1;
    } else if (list_ == list::sizes && depth_ == list_depth_ + 3 && event_.input_sizes.size() < longest_row) {
      event_.input_sizes.emplace_back();
    }
    return descend();
  }

  bool end_object() { return ascend(); }
  bool end_array() { return ascend(); }

  bool parse_error(std::size_t position, const std::string&, const json::exception& failure) {
    if (input_.is_empty()) throw cut_off_file("it is empty, or cut off at its start");
    // The parser takes the zeros that a crash can leave for the end.
    const bool has_ended =
        input_.has_ended() ||
        std::string_view(failure.what()).find("unexpected end of input") != std::string_view::npos;
    const std::string cut_off = "it is cut off after " + std::to_string(position - 1) +
                                " bytes: was it still being written, or the disk full?";
    if (!is_trace && !stored_recording::is_in(header) && !header.contains("schemaVersion") &&
        stored.size() == 0) {
      if (has_ended && (depth_ > 0 || position == 1)) throw cut_off_file(cut_off);
      throw foreign_file("it is neither a gpuguard recording nor a PyTorch profiler trace");
    }
    throw common::input_error(has_ended ? cut_off
                                        : "its JSON is damaged at byte " + std::to_string(position));
  }

 private:
  enum class part { header, events, table };
  enum class field {
    other,
    category,
    name,
    start,
    length,
    thread,
    process,
    device,
    stream,
    correlation,
    bytes,
    sequence,
    shared_bytes,
    registers,
    device_type,
    allocated,
    reserved
  };
  /// An argument whose value is a list.
  enum class list { other, grid, block, types, sizes, values };

  static constexpr int deepest = 64;
  static constexpr std::size_t longest_row = 64;
  static constexpr std::size_t most_header_values = 2'000'000;
  static constexpr std::size_t most_records = 50'000'000;
  /// This is in the year 2096. The sum of two is still a count of nanoseconds that fits.
  static constexpr std::int64_t latest_microsecond = 4'000'000'000'000'000;

  static field event_field(std::string_view key) {
    if (key == "cat") return field::category;
    if (key == "name") return field::name;
    if (key == "ts") return field::start;
    if (key == "dur") return field::length;
    if (key == "tid") return field::thread;
    return key == "pid" ? field::process : field::other;
  }

  static field argument_field(std::string_view key) {
    if (key == "Device Type") return field::device_type;
    if (key == "Total Allocated") return field::allocated;
    if (key == "Total Reserved") return field::reserved;
    if (key == "device" || key == "Device Id") return field::device;
    if (key == "stream") return field::stream;
    if (key == "correlation") return field::correlation;
    if (key == "Sequence number") return field::sequence;
    if (key == "shared memory") return field::shared_bytes;
    if (key == "registers per thread") return field::registers;
    return key == "bytes" ? field::bytes : field::other;
  }

  static list argument_list(std::string_view key) {
    if (key == "grid") return list::grid;
    if (key == "block") return list::block;
    if (key == "Input type") return list::types;
    if (key == "Input Dims") return list::sizes;
    return key == "Concrete Inputs" ? list::values : list::other;
  }

  void add_to_list(std::int64_t value) {
    if (list_ == list::grid || list_ == list::block) {
      double& product = list_ == list::grid ? event_.blocks : event_.threads;
      product = std::max(product, 1.0) * static_cast<double>(std::max<std::int64_t>(value, 1));
    } else if (list_ == list::sizes && depth_ == list_depth_ + 4 && !event_.input_sizes.empty() &&
               event_.input_sizes.back().size() < longest_row) {
      event_.input_sizes.back().push_back(value);
    }
  }

  void set_number(std::int64_t value, std::int64_t thousandths) {
    if (list_ != list::other) return add_to_list(value);
    if (field_ == field::other) return;
    if (field_ == field::shared_bytes) event_.shared_bytes = static_cast<double>(value);
    if (field_ == field::registers) event_.registers = static_cast<double>(value);
    const auto id = static_cast<std::uint32_t>(value);
    if (field_ == field::thread) event_.thread = id;
    if (field_ == field::process) event_.process = id;
    if (field_ == field::device) event_.device = id;
    if (field_ == field::device_type) event_.is_on_gpu = value == 1;
    if (field_ == field::stream) event_.stream = id;
    if (field_ == field::sequence && value >= 0) event_.sequence = id;
    if (field_ == field::correlation) event_.correlation = id;
    if (value < -latest_microsecond || value > latest_microsecond) return;
    const auto count = static_cast<std::uint64_t>(std::max<std::int64_t>(value, 0));
    if (field_ == field::bytes) event_.bytes = count;
    if (field_ == field::allocated) event_.allocated = count;
    if (field_ == field::reserved) event_.reserved = count;
    if (field_ == field::start) event_.start = std::chrono::nanoseconds(1000 * value + thousandths);
    if (field_ == field::length) event_.length = std::chrono::nanoseconds(1000 * value + thousandths);
  }

  template <class Value>
  bool keep(const Value& value) {
    input_.note_value();
    if (part_ == part::header && depth_ > 0) add(value);
    return true;
  }

  json* add(json value) {
    if (++header_values_ > most_header_values)
      throw foreign_file(
          "it has more than 2 million values outside its events, so it is no recording or trace");
    json& parent = *open_.back();
    return parent.is_array() ? &parent.emplace_back(std::move(value)) : &(parent[key_] = std::move(value));
  }

  bool descend() {
    field_ = field::other;
    if (++depth_ > deepest)
      throw foreign_file("it is nested more than 64 levels deep, so it is no recording or trace");
    return true;
  }

  bool ascend() {
    field_ = field::other;
    if (part_ == part::header) {
      open_.pop_back();
    } else if (depth_ == list_depth_) {
      part_ = part::header;
    } else if (depth_ == list_depth_ + 1) {
      end_item();
    }
    --depth_;
    return true;
  }

  void end_item() {
    if (part_ == part::table) {
      stored.add_row(key_, row_);
      row_.clear();
    } else {
      is_trace = is_trace || event_.start.has_value();
      trace.add(event_);
      // The strings keep their room.
      event_.category.clear();
      event_.name.clear();
      trace_event next;
      next.category = std::move(event_.category);
      next.name = std::move(event_.name);
      event_ = std::move(next);
      list_ = list::other;
    }
    if (trace.size() + stored.size() > most_records)
      throw common::input_error("it has more than 50 million records: record fewer steps");
  }

  input_file& input_;
  part part_ = part::header;
  int depth_ = 0;
  int list_depth_ = 0;

  std::string key_;
  std::vector<json*> open_;
  std::size_t header_values_ = 0;

  trace_event event_;
  field field_ = field::other;
  list list_ = list::other;
  bool in_arguments_ = false;
  std::vector<std::int64_t> row_;
};

}  // namespace io
