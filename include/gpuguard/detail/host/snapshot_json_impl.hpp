#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include <gpuguard/detail/host/snapshot_keys.hpp>
#include <gpuguard/detail/text/json_writer.hpp>
#include <gpuguard/host/snapshot_json.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

class snapshot_writer {
 public:
  template <class Snapshot>
  std::string document(const Snapshot& host) {
    json_.begin_object();
    json_.key("format").value(snapshot_format);
    write_members(host);
    json_.end_object();
    return json_.finish();
  }

 private:
  template <class Record>
  void write_members(const Record& record) {
    visit_keys(keys_of<Record>{},
               [&](const char* key, auto member) { this->write_if_known(key, record.*member); });
  }

  template <class Value>
  void write_if_known(const char* key, const std::optional<Value>& maybe) {
    if (maybe) write_if_known(key, *maybe);
  }

  template <class Value>
  void write_if_known(const char* key, const Value& value) {
    if constexpr (std::is_same_v<Value, std::string>) {
      if (value.empty()) return;
    }
    json_.key(key);
    write(value);
  }

  template <class Value>
  void write(const Value& value) {
    if constexpr (std::is_arithmetic_v<Value> || std::is_same_v<Value, std::string>) {
      json_.value(value);
    } else {
      json_.begin_object();
      write_members(value);
      json_.end_object();
    }
  }

  template <class Value>
  void write(const std::vector<Value>& values) {
    json_.begin_array();
    for (const Value& value : values) write(value);
    json_.end_array();
  }

  void write(const std::map<std::string, std::string>& variables) {
    json_.begin_object();
    for (const auto& [name, value] : variables) json_.key(name).value(value);
    json_.end_object();
  }

  void write(compute_capability capability) { json_.value(to_string(capability)); }
  void write(std::chrono::milliseconds time) { json_.value(time.count()); }

  json_writer json_{4};
};

GPUGUARD_DETAIL_END_INTERNAL

GPUGUARD_DETAIL_BEGIN_INTERFACE

GPUGUARD_DETAIL_INLINE std::string to_json(const snapshot& host) {
  return detail::snapshot_writer().document(host);
}

GPUGUARD_DETAIL_END_INTERFACE
