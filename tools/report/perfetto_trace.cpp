#include "report/perfetto_trace.hpp"

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>

#include <gpuguard/explain.hpp>
#include <gpuguard/timing.hpp>
#include <gpuguard/detail/base/stdx.hpp>
#include <gpuguard/detail/explain/timeline.hpp>
#include <gpuguard/detail/timing/chrome_trace.hpp>

#include "report/analysed_run.hpp"

namespace reporting {
namespace {

using namespace gpuguard::detail;
using std::chrono::nanoseconds;

using track = trace_event_writer::track;

template <class Timed>
std::vector<Timed> in_nesting_order(std::vector<Timed> items) {
  stdx::stable_sort(items, outer_first());
  return items;
}

class trace_writer {
 public:
  void add(const gpuguard::recording& run, std::size_t place) {
    who_ = run.rank ? cat("rank ", *run.rank, ": ") : (place > 0 ? cat("file ", place + 1, ": ") : "");
    processes_.clear();
    rows_.clear();
    // The ranks' clocks have no common origin, so each begins at 0.
    origin_ = nanoseconds::max();
    for (const auto& each : run.work) origin_ = std::min(origin_, each.time.start);
    for (const auto& each : run.calls) origin_ = std::min(origin_, each.time.start);
    for (const auto& each : run.ranges) origin_ = std::min(origin_, each.time.start);
    add_verdicts(run);
    add_work(run);
  }

  std::string finish() { return events_.finish(); }

 private:
  void add_verdicts(const gpuguard::recording& run) {
    const analysed_run analysed = analyse(run, gpuguard::explain(run));
    for (std::size_t i = 0; i < analysed.why.steps; ++i)
      slice(track_of("gpuguard", "steps"), "step", cat("step ", i + 1), analysed.steps[i]);
    for (const blamed_gap& gap : analysed.gaps)
      slice(track_of("gpuguard", "GPU idle, blamed"), "idle", gap.cause, gap.time);
  }

  void add_work(const gpuguard::recording& run) {
    std::map<std::uint32_t, std::pair<track, nanoseconds>> launches;
    for (const gpuguard::host_range& each : in_nesting_order(run.ranges))
      slice(track_with_room("host", cat("thread ", each.thread, ", ranges"), each.time), "range",
            run.text(each.name), each.time);
    for (const gpuguard::host_call& each : in_nesting_order(run.calls)) {
      const track own = track_with_room("host", cat("thread ", each.thread), each.time);
      slice(own, "call", run.text(each.name), each.time, "source", run.text(each.source));
      if (each.id != 0) launches.try_emplace(each.id, own, each.time.start);
    }
    for (const gpuguard::gpu_work& each : in_nesting_order(run.work)) {
      const track own = track_with_room(cat("GPU ", each.gpu), cat("stream ", each.stream), each.time);
      const bool is_kernel = each.kind == gpuguard::work_kind::kernel;
      slice(own, is_kernel ? "kernel" : "copy", name_of(run, each), each.time, "size",
            is_kernel ? "" : bytes_text(each.bytes));
      const auto launch = launches.find(each.call);
      if (launch == launches.end()) continue;
      events_.arrow("launch", launch->second.first, launch->second.second - origin_, own,
                    each.time.start - origin_);
      launches.erase(launch);
    }
  }

  track track_with_room(const std::string& process, const std::string& thread, gpuguard::time_span time) {
    nanoseconds length = time.length();
    const std::size_t row = rows_[{process, thread}].place(time.start, length);
    return track_of(process, row == 0 ? thread : cat(thread, " (overlapping, row ", row + 1, ")"));
  }

  /// It names a track when it is first used.
  track track_of(const std::string& process, const std::string& thread) {
    auto [known, is_new] = processes_.try_emplace(process);
    auto& [process_id, threads] = known->second;
    if (is_new) events_.name_process(process_id = ++ids_, who_ + process);
    std::size_t& thread_id = threads[thread];
    if (thread_id == 0) events_.name_thread({process_id, thread_id = ++ids_}, thread);
    return {process_id, thread_id};
  }

  void slice(track where, const char* category, std::string_view text, gpuguard::time_span time,
             const char* argument = "", std::string_view value = {}) {
    events_.slice(where, category, text, time.start - origin_, time.length(), argument, value);
  }

  trace_event_writer events_{"gpuguard_trace", 1};
  std::size_t ids_ = 0;
  std::string who_;
  nanoseconds origin_{0};
  std::map<std::string, std::pair<std::size_t, std::map<std::string, std::size_t>>> processes_;
  std::map<std::pair<std::string, std::string>, nesting_rows> rows_;
};

}  // namespace

std::string to_perfetto(const std::vector<gpuguard::recording>& ranks) {
  trace_writer trace;
  for (std::size_t i = 0; i < ranks.size(); ++i) trace.add(ranks[i], i);
  return trace.finish();
}

}  // namespace reporting
