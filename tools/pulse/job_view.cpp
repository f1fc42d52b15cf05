#include "pulse/job_view.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include <gpuguard/cluster.hpp>
#include <gpuguard/explain.hpp>
#include <gpuguard/detail/cluster/merged_report.hpp>
#include <gpuguard/detail/explain/run_format.hpp>

namespace pulse {
namespace {

using namespace std::chrono_literals;
using namespace gpuguard::detail;
using gpuguard::finding;
using pulse_list = std::vector<const observed_pulse*>;

bool is_among_ranks(const hangs::process_identity& process) {
  return process.rank >= 0 && process.ranks.value_or(2) > 1;
}

template <class Of>
auto lower_median(const pulse_list& pulses, Of of) {
  std::vector<decltype(of(*pulses.front()))> values;
  values.reserve(pulses.size());
  for (const observed_pulse* each : pulses) values.push_back(of(*each));
  const auto middle = values.begin() + static_cast<std::ptrdiff_t>((values.size() - 1) / 2);
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

std::string against(nanoseconds own, nanoseconds usual) {
  return cat(duration_text(own), " a step, against ", duration_text(usual));
}

/// Why that rank takes longer than the `others`.
finding explain_straggler(const observed_pulse& slow, const pulse_list& others) {
  for (const saved_warning& each : slow.warnings) {
    if (each.check == slowdown_check && !contains(each.summary, waits_for_another_rank))
      return verdict(gpuguard::status::warn, "its " + each.summary, {}, each.fix);
  }
  const saved_step& own = *slow.window;
  const nanoseconds gpu = lower_median(others, [](const observed_pulse& each) { return each.window->gpu; });
  const nanoseconds idle = lower_median(others, [](const observed_pulse& each) { return each.window->idle; });
  const int clock =
      lower_median(others, [](const observed_pulse& each) { return each.window->sm_clock_mhz.value_or(0); });
  const std::string look =
      cat("`gpuguard status --explain --rank ", *slow.process.rank, "` shows its lines and kernels");
  if (own.idle - idle > own.gpu - gpu) {
    return verdict(gpuguard::status::warn, "its GPU is idle for " + against(own.idle, idle), own.warning,
                   "look at that rank's host, its data, and what only it does, such as logging; " + look);
  }
  if (own.sm_clock_mhz && *own.sm_clock_mhz < 0.9 * clock) {
    return verdict(gpuguard::status::warn,
                   cat("its GPU's clock is at ", *own.sm_clock_mhz, " MHz, against ", clock), own.warning,
                   "run `gpuguard doctor` on that host, or leave the host out");
  }
  return verdict(gpuguard::status::warn, "its GPU works for " + against(own.gpu, gpu), own.warning,
                 "give it no more work than the others, and a GPU of its own; " + look);
}

/// Ranks that keep step all take as long as the slowest. That one spends its time outside the collectives,
/// and the others spend the difference within them.
std::optional<finding> find_straggler(pulse_list ranks) {
  if (ranks.size() < 2) return std::nullopt;
  const auto own_time = [](const observed_pulse& each) { return each.window->gpu + each.window->idle; };
  const auto slowest = std::max_element(
      ranks.begin(), ranks.end(), [&](const auto* a, const auto* b) { return own_time(*a) < own_time(*b); });
  const observed_pulse& slow = **slowest;
  ranks.erase(slowest);
  const nanoseconds usual = lower_median(ranks, own_time);
  const nanoseconds waiting =
      lower_median(ranks, [](const observed_pulse& each) { return each.window->communication; });
  const nanoseconds behind = own_time(slow) - usual;
  if (10 * behind <= usual + waiting || 2 * (waiting - slow.window->communication) < behind)
    return std::nullopt;
  finding result = about(name_of(slow.process), explain_straggler(slow, ranks));
  result.check = straggler_check;
  result.ranks = {*slow.process.rank};
  result.summary = cat("the others wait about ", duration_text(behind), " a step for it: ", result.summary);
  const std::string warning =
      std::exchange(result.evidence, cat("outside collectives it takes ", against(own_time(slow), usual),
                                         "; within them ", against(slow.window->communication, waiting)));
  if (!warning.empty()) result.evidence += "; it warns of " + warning;
  return result;
}

std::string activity_text(const observed_pulse& each) {
  if (each.life == hangs::life::suspended) return "suspended";
  if (!each.is_alive()) return each.life == hangs::life::gone ? "ended" : "not heard of";
  for (const activity_names& names : run_activities) {
    if (each.activity == names.key) return names.text;
  }
  return printable(each.activity);
}

/// The first stands for all of them.
table_row row_of(const std::string& who, const std::string& host, const observed_pulse& each) {
  const gpu_reading gpu = each.gpus.empty() || !each.is_alive() ? gpu_reading() : each.gpus.front();
  const bool is_stalled = each.is_alive() && each.steps > 0 && each.since_step > 2s + 5 * each.step;
  return {
      who,
      printable(host),
      cat(activity_text(each), is_stalled ? cat(" (no step for ", wall_time_text(each.since_step), ")") : ""),
      each.step > 0ns ? duration_text(each.step) : "-",
      cat(each.steps),
      gpu.utilization_percent >= 0 ? cat(gpu.utilization_percent, "%") : "-",
      gpu.held_bytes >= 0 ? bytes_text(static_cast<std::uint64_t>(gpu.held_bytes)) : "-",
      printable(each.place)};
}

/// It has the median's figures, and the line that most are at.
table_row row_of_many(pulse_list alike) {
  std::set<std::string> hosts;
  std::map<std::string, std::size_t> places;
  for (const observed_pulse* each : alike) {
    hosts.insert(each->process.host);
    ++places[each->place];
  }
  const auto middle = alike.begin() + static_cast<std::ptrdiff_t>(alike.size() / 2);
  std::nth_element(alike.begin(), middle, alike.end(),
                   [](const auto* a, const auto* b) { return a->step < b->step; });
  observed_pulse shown = **middle;
  shown.place = std::max_element(places.begin(), places.end(), [](const auto& a, const auto& b) {
                  return a.second < b.second;
                })->first;
  return row_of(cat(alike.size(), is_among_ranks(shown.process) ? " ranks" : " processes"),
                hosts.size() > 1 ? counted(hosts.size(), "host") : *hosts.begin(), shown);
}

}  // namespace

std::string name_of(const hangs::process_identity& process) {
  return cat(is_among_ranks(process) ? cat("rank ", *process.rank, ", ") : "", "process ", process.id, " on ",
             process.host);
}

std::vector<observed_pulse> current_pulses(std::vector<observed_pulse> all) {
  std::set<std::string> jobs;
  std::map<std::pair<std::string, std::optional<int>>, hangs::wall_time> latest_starts;
  const observed_pulse* latest = nullptr;
  for (const observed_pulse& each : all) {
    if (each.is_alive()) jobs.insert(each.process.job);
    if (latest == nullptr || each.written > latest->written) latest = &each;
    hangs::wall_time& start = latest_starts[{each.process.job, each.process.rank}];
    start = std::max(start, each.began);
  }
  if (jobs.empty() && latest != nullptr) jobs.insert(latest->process.job);
  // A folder may be used again, and a rank be started anew.
  stdx::erase_if(all, [&](const observed_pulse& each) {
    return jobs.count(each.process.job) == 0 ||
           (!each.is_alive() && each.written < latest_starts[{each.process.job, each.process.rank}]);
  });
  std::sort(all.begin(), all.end(), [](const observed_pulse& a, const observed_pulse& b) {
    return std::tie(a.process.job, a.process.rank, a.process.id) <
           std::tie(b.process.job, b.process.rank, b.process.id);
  });
  return all;
}

std::vector<finding> judge_pulses(const std::vector<observed_pulse>& pulses) {
  std::map<std::string, pulse_list> jobs;
  for (const observed_pulse& each : pulses) {
    // Steps that have become quicker since are no longer those that the window has shown.
    const bool is_current = each.window && 5 * each.step >= 4 * (each.window->gpu + each.window->idle +
                                                                 each.window->communication);
    if (is_current && is_among_ranks(each.process)) jobs[each.process.job].push_back(&each);
  }
  std::vector<finding> findings;
  std::set<std::string> with_straggler;
  for (auto& [job, ranks] : jobs) {
    std::optional<finding> found = find_straggler(std::move(ranks));
    if (!found) continue;
    findings.push_back(std::move(*found));
    with_straggler.insert(job);
  }
  // Ranks mostly share a fault, and differ only in its figures.
  std::map<std::tuple<std::string, std::string, std::string>, std::size_t> places;
  for (const observed_pulse& each : pulses) {
    for (const saved_warning& warning : each.warnings) {
      if (with_straggler.count(each.process.job) == 1 && contains(warning.summary, waits_for_another_rank))
        continue;
      const auto [known, is_new] =
          places.try_emplace({each.process.job, warning.check, warning.fix}, findings.size());
      if (is_new)
        findings.push_back(
            {warning.check, gpuguard::status::warn, name_of(each.process), warning.summary, {}, warning.fix});
      if (is_among_ranks(each.process)) findings[known->second].ranks.push_back(*each.process.rank);
    }
  }
  for (finding& each : findings) {
    if (each.ranks.size() > 1) each.subject += cat(", and ", counted(each.ranks.size() - 1, "more rank"));
  }
  return findings;
}

std::string pulses_table(const std::vector<observed_pulse>& pulses, const std::vector<int>& apart,
                         bool verbose) {
  constexpr std::size_t most_rows = 32;
  constexpr std::size_t most_apart = 4;
  std::vector<table_row> rows{{"", "host", "activity", "step", "steps", "GPU", "memory", "line"}};
  const auto add_row = [&rows](const observed_pulse& each) {
    rows.push_back(row_of(
        is_among_ranks(each.process) ? cat("rank ", *each.process.rank) : cat("process ", each.process.id),
        each.process.host, each));
  };
  std::map<std::string, pulse_list> by_activity;
  for (const observed_pulse& each : pulses) {
    const bool has_own_row =
        verbose || pulses.size() <= most_rows || holds(apart, each.process.rank.value_or(-1));
    has_own_row ? add_row(each) : by_activity[activity_text(each)].push_back(&each);
  }
  // The few that do something else than the rest are the ones to look at.
  for (const auto& entry : by_activity) {
    if (entry.second.size() > most_apart) rows.push_back(row_of_many(entry.second));
    for (std::size_t i = 0; entry.second.size() <= most_apart && i < entry.second.size(); ++i)
      add_row(*entry.second[i]);
  }
  return aligned(rows, 3);
}

std::string pulses_json(const std::vector<observed_pulse>& pulses) {
  json_writer json(1);
  const auto known = [](std::int64_t figure) { return figure >= 0 ? std::optional(figure) : std::nullopt; };
  json.begin_array();
  for (const observed_pulse& each : pulses) {
    json.begin_object();
    json.key("host").value(each.process.host);
    json.key("process").value(each.process.id);
    json.key("rank").value(each.process.rank);
    json.key("is_running").value(each.is_alive());
    json.key("activity").value(each.activity);
    json.key("place").value(each.place);
    json.key("steps").value(each.steps);
    json.key("step_ns").value(known(each.step > 0ns ? each.step.count() : -1));
    json.key("since_step_ns").value(each.since_step.count());
    json.key("run").begin_object();
    for (std::size_t i = 0; i < std::min(each.account.size(), run_activities.size()); ++i)
      json.key(cat(run_activities[i].key, "_ns")).value(each.account[i].count());
    json.end_object();
    write_objects(json, "gpus", each.gpus, [&](const gpu_reading& gpu) {
      json.key("gpu").value(gpu.ordinal);
      json.key("utilization_percent").value(known(gpu.utilization_percent));
      json.key("sm_clock_mhz").value(known(gpu.sm_clock_mhz));
      json.key("temperature_c").value(known(gpu.temperature_c));
      json.key("held_bytes").value(known(gpu.held_bytes));
      json.key("capacity_bytes").value(known(gpu.capacity_bytes));
    });
    json.end_object();
  }
  json.end_array();
  return json.finish();
}

}  // namespace pulse
