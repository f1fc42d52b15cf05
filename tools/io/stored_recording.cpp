#include "io/stored_recording.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>

#include "common/input.hpp"

namespace io {
namespace {

using common::input_error;
using nlohmann::json;

/// A year. Sums and differences of times then fit.
constexpr std::int64_t latest_time = std::int64_t{1} << 55;

template <class Number>
Number within(std::int64_t value, std::int64_t least, std::int64_t most) {
  if (value < least || value > most) throw input_error(std::to_string(value) + " is out of range");
  return static_cast<Number>(value);
}

std::chrono::nanoseconds stored_time(std::int64_t value) {
  return within<std::chrono::nanoseconds>(value, -latest_time, latest_time);
}

template <class Id = std::uint32_t>
Id stored_id(std::int64_t value) {
  return within<Id>(value, 0, std::numeric_limits<std::uint32_t>::max());
}

std::int64_t whole(const json& value) {
  if (!value.is_number_integer()) throw input_error("a whole number is missing");
  return value.get<std::int64_t>();
}

template <class Number>
std::optional<Number> maybe(const json& value) {
  if (value.is_null()) return std::nullopt;
  if constexpr (std::is_floating_point_v<Number>) return value.get<Number>();
  return within<Number>(whole(value), std::numeric_limits<int>::min() / 2,
                        std::numeric_limits<int>::max() / 2);
}

gpuguard::device_snapshot stored_gpu(const json& stored) {
  gpuguard::device_snapshot device;
  device.ordinal = maybe<int>(stored.at("ordinal"));
  device.name = stored.at("name");
  if (!stored.at("capability").is_null())
    device.capability = gpuguard::parse_compute_capability(stored.at("capability").get<std::string>());
  device.max_sm_clock_mhz = maybe<int>(stored.at("max_sm_clock_mhz"));
  device.default_sm_clock_mhz = maybe<int>(stored.at("default_sm_clock_mhz"));
  device.slowdown_temperature_c = maybe<int>(stored.at("slowdown_temperature_c"));
  device.power_limit_w = maybe<double>(stored.at("power_limit_w"));
  device.default_power_limit_w = maybe<double>(stored.at("default_power_limit_w"));
  for (const json& row : stored.at("samples")) {
    device.samples.push_back({within<std::chrono::milliseconds>(whole(row.at(0)), 0, latest_time / 1'000'000),
                              maybe<std::uint64_t>(row.at(1)), maybe<int>(row.at(2)), maybe<int>(row.at(3)),
                              maybe<int>(row.at(4))});
  }
  return device;
}

gpuguard::recorded_software stored_software(const json& stored) {
  const json& mode = stored.at("benchmark_mode");
  return {stored.at("driver"), maybe<int>(stored.at("driver_cuda_version")),
          maybe<int>(stored.at("cudnn_version")),
          mode.is_null() ? std::nullopt : std::optional(mode.get<bool>())};
}

gpuguard::framework framework_named(const std::string& name) {
  using gpuguard::framework;
  if (name == "pytorch") return framework::pytorch;
  if (name == "jax") return framework::jax;
  return name == "cupy" ? framework::cupy : framework::cuda;
}

}  // namespace

void stored_recording::add_row(std::string_view table, const std::vector<std::int64_t>& row) try {
  using gpuguard::text_id;
  // A later release may add columns.
  if (row.size() < (table == "work" ? 9U : (table == "calls" ? 6U : 4U)))
    throw input_error("it is too short");
  const std::chrono::nanoseconds start = stored_time(row[0]);
  const gpuguard::time_span time{start, start + within<std::chrono::nanoseconds>(row[1], 0, latest_time)};
  const auto name = stored_id<text_id>(row[2]);
  if (table == "work") {
    run_.work.push_back({time, within<std::uint64_t>(row[7], 0, std::numeric_limits<std::int64_t>::max()),
                         name, stored_id(row[3]), stored_id(row[4]), stored_id(row[5]),
                         within<gpuguard::work_kind>(row[6], 0, static_cast<int>(gpuguard::work_kind::fill)),
                         row[8] != 0, stored_id<text_id>(row.size() > 9 ? row[9] : 0)});
  } else if (table == "calls") {
    run_.calls.push_back({time, name, stored_id(row[3]), stored_id(row[4]), stored_id<text_id>(row[5])});
  } else {
    run_.ranges.push_back({time, name, stored_id(row[3])});
  }
} catch (const input_error& fault) {
  if (first_fault_.empty())
    first_fault_ = "a row of '" + std::string(table) + "' is damaged: " + fault.what();
}

gpuguard::recording stored_recording::finish(const json& header) {
  if (header.at(format_key) != 1)
    throw input_error(
        "it is a recording of another format than 1: read it with the gpuguard that wrote it, or a later "
        "one");
  if (!first_fault_.empty()) throw input_error(first_fault_);
  const char* key = "";
  const auto field = [&](const char* name) -> const json& { return header.at(key = name); };
  const auto count = [&](const char* name, std::int64_t most) {
    return within<std::uint64_t>(whole(field(name)), 0, most);
  };
  try {
    run_.host = field("host");
    run_.rank = maybe<int>(field("rank"));
    run_.framework = framework_named(field("framework"));
    run_.cost_per_launch = std::chrono::nanoseconds(count("cost_per_launch_ns", 1'000'000));
    run_.lost_records = count("lost_records", latest_time);
    run_.dropped_records = count("dropped_records", latest_time);
    run_.problem = field("problem");
    if (header.contains("software")) run_.software = stored_software(field("software"));
    for (const json& gpu : field("gpus")) run_.gpus.push_back(stored_gpu(gpu));
    for (const json& row : field("cpu"))
      run_.cpu.push_back(
          {stored_time(whole(row.at(0))), stored_time(whole(row.at(1))), stored_time(whole(row.at(2)))});
    field("texts").get_to(run_.texts);
  } catch (const std::exception&) {
    throw input_error(std::string("its key '") + key + "' is missing or damaged");
  }

  gpuguard::text_id last = gpuguard::text_id::none;
  for (const gpuguard::gpu_work& each : run_.work) last = std::max({last, each.name, each.captured_in});
  for (const gpuguard::host_call& each : run_.calls) last = std::max({last, each.name, each.source});
  for (const gpuguard::host_range& each : run_.ranges) last = std::max(last, each.name);
  if (static_cast<std::size_t>(last) >= run_.texts.size())
    throw input_error("a row names a text that 'texts' does not have");
  return std::move(run_);
}

}  // namespace io
