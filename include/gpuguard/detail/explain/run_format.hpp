// The account of a whole run, as text and as JSON.

#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <gpuguard/detail/base/json_writer.hpp>
#include <gpuguard/detail/explain/run_rules.hpp>

GPUGUARD_DETAIL_BEGIN_INTERNAL

inline std::string wall_time_text(nanoseconds time) {
  const double seconds = seconds_of(time);
  if (seconds < 10) return duration_text(time);
  if (seconds < 600) return fixed(seconds, seconds < 100 ? 1 : 0) + " s";
  return seconds < 36'000 ? fixed(seconds / 60, seconds < 6000 ? 1 : 0) + " min"
                          : fixed(seconds / 3600, 1) + " h";
}

/// "took 74 s, with 1204 steps of 29 ms".
inline std::string run_text(const recorded_run& run) {
  return cat(
      run.has_ended ? "took " : "has taken ", wall_time_text(run.wall),
      run.steps == 0
          ? ", and no steps were found"
          : cat(", with ", counted(run.steps, "step"), " of ",
                duration_text(time_in(run, run_activity::steps) / static_cast<nanoseconds::rep>(run.steps))));
}

/// Within the steps the host mostly waits for the GPU, so its lines there say little.
inline std::string run_table(const recorded_run& run, bool verbose) {
  std::vector<table_row> rows{{"", "time", "share", "times", "line"}};
  for (const activity_names& each : run_activities) {
    const nanoseconds time = time_in(run, each.activity);
    if (time.count() == 0) continue;
    const std::uint64_t times =
        each.activity == run_activity::steps ? run.steps : times_of(run, each.activity);
    const run_part largest = largest_part(run, each.activity);
    const bool has_line = !verbose && each.activity != run_activity::steps && 4 * largest.time >= time;
    rows.push_back({each.text, wall_time_text(time), percent_text(share_of(time, run.wall)),
                    times > 0 ? cat(times) : "-", has_line ? printable(largest.place) : ""});
    for (const run_part& part : run.parts) {
      if (verbose && part.activity == each.activity && !part.place.empty() &&
          200 * (part.time / 1000) >= run.wall / 1000)
        rows.push_back({"", wall_time_text(part.time), percent_text(share_of(part.time, run.wall)), "",
                        printable(part.place)});
    }
  }
  return aligned(rows, 1);
}

inline void write_run(json_writer& json, const recorded_run& run) {
  if (run.wall.count() == 0) return json.value(std::optional<int>());
  json.begin_object();
  json.key("wall_ns").value(run.wall.count());
  for (const activity_names& each : run_activities)
    json.key(cat(each.key, "_ns")).value(time_in(run, each.activity).count());
  json.key("steps").value(run.steps);
  json.key("has_ended").value(run.has_ended);
  write_objects(json, "lines", run.parts, [&json](const run_part& each) {
    json.key("activity").value(names_of(each.activity).key);
    json.key("source").value(each.source);
    json.key("place").value(each.place);
    json.key("ns").value(each.time.count());
  });
  write_objects(json, "pace", run.pace, [&json](const pace_sample& each) {
    json.key("at_ns").value(each.end.count());
    json.key("step_ns").value(step_of(each).count());
  });
  json.end_object();
}

GPUGUARD_DETAIL_END_INTERNAL
