#include "recording_reader.hpp"

#include <algorithm>
#include <istream>

#include "json_events.hpp"

namespace command {
namespace {

/// The rules add times up, so they must be far from overflowing.
void require_plausible_times(gpuguard::recording& run) {
  using std::chrono::nanoseconds;
  constexpr nanoseconds longest = std::chrono::hours(24 * 365);
  nanoseconds first = nanoseconds::max();
  nanoseconds last = nanoseconds::min();
  nanoseconds sum{0};
  const auto check = [&](const auto& records) {
    for (const auto& each : records) {
      first = std::min(first, each.time.start);
      last = std::max(last, each.time.end);
      sum += each.time.length();
      if (sum > longest || last - longest > first)
        throw doctor::input_error("its times are damaged: they come to more than a year");
    }
  };
  check(run.work);
  check(run.calls);
  check(run.ranges);
}

gpuguard::recording parse_recording(const std::string& path) {
  input_file input(path);
  std::istream stream(&input);
  json_events events(input);
  nlohmann::json::sax_parse(stream, &events);
  const bool is_stored = events.header.contains(stored_recording::format_key);
  if (!is_stored && !events.is_trace)
    throw foreign_file("it is neither a gpuguard recording nor a PyTorch profiler trace");
  gpuguard::recording run =
      is_stored ? events.stored.finish(events.header) : events.trace.finish(events.header);
  require_plausible_times(run);
  return run;
}

}  // namespace

gpuguard::recording load_recording(const std::string& path) {
  try {
    return parse_recording(path);
  } catch (const foreign_file& failure) {
    throw foreign_file("cannot read " + path + ": " + failure.what());
  } catch (const doctor::input_error& failure) {
    throw doctor::input_error("cannot read " + path + ": " + failure.what());
  }
}

}  // namespace command
